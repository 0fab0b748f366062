#include "build/pixels.h"

#include "data/preprocess.h"
#include "model/graph_writer.h"
#include "model/subgraphs.h"

namespace octavo {
namespace {

void add_scaling(onnx::GraphProto& graph, const TensorInfo& input, const data::PhotoFormat& format) {
  model::GraphWriter writer(graph);
  const Preprocess& recipe = format.recipe();
  const int earlier = graph.node_size();
  std::string x = input.name;
  const auto then = [&](const std::string& op, std::vector<std::string> inputs = {}) -> onnx::NodeProto& {
    inputs.insert(inputs.begin(), x);
    onnx::NodeProto& node = writer.add_node(op, fmt::format("{}/{}", input.name, op), inputs);
    x = node.output(0);
    return node;
  };
  const auto constant = [&](DType dtype, const auto& values) {
    return writer.add_constant(input.name + "/recipe", make_tensor(dtype, {std::ssize(values)}, values));
  };
  if (recipe.bgr)
    then("Slice", {constant(DType::Int64, Shape{-1}), constant(DType::Int64, Shape{-4}),
                   constant(DType::Int64, Shape{3}), constant(DType::Int64, Shape{-1})});
  model::set_attribute(then("Cast"), "to", onnx::TensorProto::FLOAT);
  // The same three roundings as for a photo that is prepared on the host.
  then("Mul", {constant(DType::Float32, std::vector{recipe.scale})});
  then("Sub", {constant(DType::Float32, recipe.mean)});
  then("Div", {constant(DType::Float32, recipe.std)});
  if (!format.channels_last()) model::set_attribute(then("Transpose"), "perm", Shape{0, 3, 1, 2});

  auto& nodes = *graph.mutable_node();
  for (int i = 0; i < earlier; ++i) std::ranges::replace(*nodes[i].mutable_input(), input.name, x);
  std::rotate(nodes.pointer_begin(), nodes.pointer_begin() + earlier, nodes.pointer_end());
}

}  // namespace

void take_pixels(engine::EngineFile& file, std::optional<Preprocess> recipe) {
  const std::vector<TensorInfo> inputs = model::inputs_of(file.model);
  if (!recipe && file.report.value("preprocess", Json()).is_object())
    recipe = data::preprocess_from_json(file.report["preprocess"]);
  if (!recipe)
    fail("an engine that takes pixels needs to know how to scale them; give --preprocess (preprocess= in Python)");
  const auto is_image = [](const TensorInfo& info) { return info.shape.size() == 4 && info.dtype == DType::Float32; };
  onnx::GraphProto& graph = *file.model.mutable_graph();
  if (std::ranges::count_if(inputs, is_image) != 1 || std::ranges::any_of(graph.node(), model::has_subgraph))
    fail(
        "an engine can take pixels only if its model has one float32 image input, and no If or Loop; leave --pixels "
        "out");
  const TensorInfo& input = *std::ranges::find_if(inputs, is_image);
  const data::PhotoFormat format(*recipe, input,
                                 file.usual_shapes.contains(input.name) ? file.usual_shapes[input.name] : Shape());
  add_scaling(graph, input, format);

  const auto turn = [&](auto first) {
    if (!format.channels_last()) std::rotate(first + 1, first + 2, first + 4);
  };
  auto& type = *std::ranges::find(*graph.mutable_input(), input.name, &onnx::ValueInfoProto::name)
                    ->mutable_type()
                    ->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::UINT8);
  turn(type.mutable_shape()->mutable_dim()->pointer_begin());
  if (file.usual_shapes.contains(input.name)) turn(file.usual_shapes[input.name].begin());
  for (Profile& profile : file.profiles) {
    for (const auto corner : {&ShapeRange::smallest, &ShapeRange::usual, &ShapeRange::largest})
      turn((profile.at(input.name).*corner).begin());
  }
  Preprocess fitting = format.recipe();
  std::tie(fitting.bgr, fitting.scale, fitting.mean, fitting.std) =
      std::tuple(false, 1.0F, std::vector{0.0F}, std::vector{1.0F});
  file.report["preprocess"] = data::to_json(fitting);
  Json& range = file.report["input_ranges"][input.name];
  Shape shape = range.contains("shape") ? range["shape"].get<Shape>() : input.shape;
  turn(shape.begin());
  range = {{"shape", shape}, {"min", 0}, {"max", 255}};
}

}  // namespace octavo
