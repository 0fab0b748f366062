#include "model/model.h"

#include <google/protobuf/io/coded_stream.h>

#include <charconv>
#include <climits>
#include <set>

namespace octavo::model {
namespace {

constexpr std::array<std::pair<DType, onnx::TensorProto::DataType>, 10> kTypes = {{
    {DType::Float32, onnx::TensorProto::FLOAT},
    {DType::Float64, onnx::TensorProto::DOUBLE},
    {DType::Int8, onnx::TensorProto::INT8},
    {DType::UInt8, onnx::TensorProto::UINT8},
    {DType::Int32, onnx::TensorProto::INT32},
    {DType::Int64, onnx::TensorProto::INT64},
    {DType::Bool, onnx::TensorProto::BOOL},
    {DType::Float16, onnx::TensorProto::FLOAT16},
    {DType::Int16, onnx::TensorProto::INT16},
    {DType::UInt16, onnx::TensorProto::UINT16},
}};

std::uint64_t parse_count(const std::string& text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) fail("'{}' is not a count of bytes", text);
  return value;
}

void load_external_data(onnx::TensorProto& tensor, const fs::path& model_path) {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
  const fs::path folder = model_path.parent_path();
  within(fmt::format("weight '{}'", tensor.name()), [&] {
    fs::path location;
    std::uint64_t offset = 0, length = kToTheEnd;
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") location = fs::path(entry.value()).lexically_normal();
      if (entry.key() == "offset") offset = parse_count(entry.value());
      if (entry.key() == "length") length = parse_count(entry.value());
    }
    if (location.empty() || !lies_beside(location, model_path)) {
      fail("its file '{}' is outside the model's folder; keep the two together", location.string());
    }
    if (std::error_code ignored; !fs::exists(folder / location, ignored)) {
      fail("its file {} is missing; copy it along with the model", (folder / location).string());
    }
    if (length == kToTheEnd)
      length = element_count({tensor.dims().begin(), tensor.dims().end()}) * size_of(to_dtype(tensor.data_type()));
    tensor.set_raw_data(read_file(folder / location, offset, length));
    if (tensor.raw_data().size() != length) {
      fail("its file {} is cut short; copy or export it again", (folder / location).string());
    }
  });
  tensor.clear_external_data();
  tensor.clear_data_location();
}

void load_graph(onnx::GraphProto& graph, const fs::path& model_path);

template <class Nodes>
void load_attributes(Nodes& nodes, const fs::path& model_path) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) load_external_data(*attribute.mutable_t(), model_path);
      if (attribute.has_g()) load_graph(*attribute.mutable_g(), model_path);
    }
  }
}

void load_graph(onnx::GraphProto& graph, const fs::path& model_path) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) load_external_data(tensor, model_path);
  load_attributes(*graph.mutable_node(), model_path);
}

// Far past our limit on nesting, so that such a model is told of that limit and not taken for damaged.
bool parse_deeply(std::string_view bytes, onnx::ModelProto& model) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()), count_of(bytes));
  stream.SetRecursionLimit(1000);
  return model.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

TensorInfo to_info(const onnx::ValueInfoProto& value) {
  return within(fmt::format("'{}'", value.name()), [&] {
    if (!value.type().has_tensor_type()) fail("it is not declared as a tensor, and octavo has no other kind of value");
    const auto& type = value.type().tensor_type();
    TensorInfo info{value.name(), to_dtype(type.elem_type()), {}, !type.has_shape()};
    for (const auto& dim : type.shape().dim())
      info.shape.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
    element_count(Shape(info.shape.size()));
    return info;
  });
}

}  // namespace

onnx::ModelProto parse(std::string_view bytes) {
  onnx::ModelProto model;
  if (bytes.empty()) fail("the file is empty; export or copy it again");
  if (bytes.starts_with("version https://git-lfs"))
    fail("this is a Git LFS pointer; fetch the file with `git lfs pull`");
  // Exporters write the opsets after the graph, so a file cut between the two still parses.
  if (bytes.size() > INT_MAX || !parse_deeply(bytes, model) || !model.has_graph() || model.opset_import().empty()) {
    fail("this is not an ONNX model, or it is cut short; export or copy it again");
  }
  return model;
}

onnx::ModelProto read(const fs::path& path) {
  const std::string bytes = read_file(path);
  return within(path.string(), [&] {
    onnx::ModelProto model = parse(bytes);
    load_graph(*model.mutable_graph(), path);
    for (onnx::FunctionProto& function : *model.mutable_functions()) load_attributes(*function.mutable_node(), path);
    return model;
  });
}

std::string serialize(const onnx::ModelProto& model) {
  if (is_too_large_for_one_file(model))
    fail("the model's nodes are past the limit of 2 GiB; store their tensors as initializers");
  return model.SerializeAsString();
}

bool is_too_large_for_one_file(const onnx::ModelProto& model) { return model.ByteSizeLong() > INT_MAX; }

onnx::ModelProto without_raw_weights(onnx::ModelProto model) {
  for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) tensor.clear_raw_data();
  return model;
}

void write(const fs::path& path, onnx::ModelProto model) {
  if (is_too_large_for_one_file(model)) {
    // Shape inference needs the small tensors at hand.
    constexpr std::size_t kLeastBytes = 1024;
    const fs::path weights_path = path.string() + ".data";
    std::string weights;
    for (onnx::TensorProto& tensor : *model.mutable_graph()->mutable_initializer()) {
      if (tensor.raw_data().size() < kLeastBytes) continue;
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      for (const auto& [key, value] : {std::pair("location", weights_path.filename().string()),
                                       {"offset", std::to_string(weights.size())},
                                       {"length", std::to_string(tensor.raw_data().size())}}) {
        onnx::StringStringEntryProto& entry = *tensor.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
      }
      weights += *std::unique_ptr<std::string>(tensor.release_raw_data());
    }
    const std::string nodes = serialize(model);
    write_file(weights_path, weights);
    return write_file(path, nodes);
  }
  write_file(path, serialize(model));
}

bool is_standard_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

int opset_of(const onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (is_standard_domain(opset.domain())) return static_cast<int>(opset.version());
  }
  return 0;
}

DType to_dtype(int onnx_type) {
  for (const auto& [dtype, type] : kTypes) {
    if (type == onnx_type) return dtype;
  }
  fail("the type {} is not supported; export the model in float32", onnx::TensorProto::DataType_IsValid(onnx_type)
                                                                        ? onnx::TensorProto::DataType_Name(onnx_type)
                                                                        : "number " + std::to_string(onnx_type));
}

Tensor to_tensor(const onnx::TensorProto& proto) {
  return within(fmt::format("weight '{}'", proto.name()), [&] {
    const DType dtype = to_dtype(proto.data_type());
    const Shape shape(proto.dims().begin(), proto.dims().end());
    if (proto.has_raw_data()) return tensor_from_bytes(dtype, shape, proto.raw_data());
    switch (dtype) {
      case DType::Float32: return make_tensor(dtype, shape, proto.float_data());
      case DType::Float64: return make_tensor(dtype, shape, proto.double_data());
      case DType::Int64: return make_tensor(dtype, shape, proto.int64_data());
      case DType::Float16:  // as bits
        return tensor_from_bytes(dtype, shape, bytes_of(make_tensor(DType::UInt16, shape, proto.int32_data())));
      default: return make_tensor(dtype, shape, proto.int32_data());
    }
  });
}

onnx::TensorProto to_proto(const std::string& name, const Tensor& tensor) {
  onnx::TensorProto proto;
  proto.set_name(name);
  proto.set_data_type(std::ranges::find(kTypes, tensor.dtype(), [](const auto& entry) { return entry.first; })->second);
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(tensor.data(), tensor.bytes());
  return proto;
}

std::vector<TensorInfo> inputs_of(const onnx::ModelProto& model) {
  std::set<std::string> weights;
  for (const auto& tensor : model.graph().initializer()) weights.insert(tensor.name());
  std::vector<TensorInfo> inputs;
  for (const auto& value : model.graph().input()) {
    if (!weights.contains(value.name())) inputs.push_back(to_info(value));
  }
  return inputs;
}

std::vector<TensorInfo> outputs_of(const onnx::ModelProto& model) {
  std::vector<TensorInfo> outputs;
  for (const auto& value : model.graph().output()) outputs.push_back(to_info(value));
  return outputs;
}

std::map<std::string, std::string> metadata_of(const onnx::ModelProto& model) {
  std::map<std::string, std::string> metadata;
  for (const auto& entry : model.metadata_props()) metadata[entry.key()] = entry.value();
  return metadata;
}

const std::string& label_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::string describe(const onnx::NodeProto& node) {
  return fmt::format("node '{}' ({})", label_of(node), node.op_type());
}

std::string operator_of(const onnx::NodeProto& node) {
  return node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
}

std::vector<std::string> outputs_named(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.output().begin(), node.output().end());
  std::erase(names, "");
  return names;
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

int64_t int_attribute(const onnx::NodeProto& node, std::string_view name, int64_t otherwise) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : otherwise;
}

double float_attribute(const onnx::NodeProto& node, std::string_view name, double otherwise) {
  const onnx::AttributeProto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->f() : otherwise;
}

bool is_quantized(const onnx::ModelProto& model) {
  return std::ranges::any_of(model.graph().node(), [](const onnx::NodeProto& node) {
    return node.op_type() == "DequantizeLinear" || node.op_type().ends_with("Integer");
  });
}

}  // namespace octavo::model
