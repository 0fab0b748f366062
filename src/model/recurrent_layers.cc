// RNN, GRU, LSTM and Scan, as Loops. The product with the inputs is made once, outside the loop.
#include "model/spellings.h"
#include "model/subgraphs.h"

namespace octavo::model {
namespace {

std::string integer(std::string_view name, int64_t value) {
  return fmt::format("{} = Constant<value_int = {}>()\n", name, value);
}

std::string integers(std::string_view name, const Shape& values) {
  return fmt::format("{} = Constant<value_ints = [{}]>()\n", name, fmt::join(values, ","));
}

std::string reversed(const std::string& result, const std::string& x) {
  return integers(result + "_front", {0}) + integers(result + "_last", {-1}) +
         integers(result + "_end", {-kMaxElements}) +
         fmt::format("{0} = Slice({1}, {0}_last, {0}_end, {0}_front, {0}_last)\n", result, x);
}

// The activations of all directions, as operators with their attributes.
std::vector<std::string> activations_of(const onnx::NodeProto& node, std::vector<std::string> usual, int directions) {
  std::vector<std::string> names;
  if (const auto* given = find_attribute(node, "activations"))
    names.assign(given->strings().begin(), given->strings().end());
  for (int i = 0; i < directions && names.size() < usual.size() * directions; ++i)
    names.insert(names.end(), usual.begin(), usual.end());
  const std::map<std::string, int> parameter_counts = {{"Relu", 0},     {"Tanh", 0},       {"Sigmoid", 0},
                                                       {"Softsign", 0}, {"Softplus", 0},   {"LeakyRelu", 1},
                                                       {"Elu", 1},      {"HardSigmoid", 2}};
  std::array<int, 2> used{};
  for (std::string& name : names) {
    if (!parameter_counts.contains(name)) fail("its activation '{}' is not supported", name);
    std::vector<std::string> settings;
    for (int i = 0; i < parameter_counts.at(name); ++i) {
      const std::string parameter = i == 0 ? "alpha" : "beta";
      const auto* values = find_attribute(node, "activation_" + parameter);
      if (values != nullptr && used[i] < values->floats_size())
        settings.push_back(fmt::format("{} = {:.9e}", parameter, values->floats(used[i]++)));
    }
    if (!settings.empty()) name += fmt::format("<{}>", fmt::join(settings, ", "));
  }
  return names;
}

// One direction of a layer. In its text, '@' stands for the direction's number.
class Direction {
 public:
  Direction(const onnx::NodeProto& node, std::span<const std::string> activations)
      : node_(node),
        activations_(activations),
        is_lstm_(activations.size() == 3),
        hidden_(int_attribute(node, "hidden_size", 0)),
        gates_(is_lstm_                  ? 4
               : activations.size() == 2 ? 3
                                         : 1) {
    if (hidden_ < 1) fail("it needs the attribute hidden_size");
  }

  std::string text(int number, bool backwards) const {
    std::string text = integer("d@", number) + prepare() + R"(
      hs@, cs@, outputs@ = Loop(steps, always, h0@, c0@) <body = step (int64 i@, bool go@, float[?,?] h@, float[?,?] c@)
          => (bool on@, float[?,?] h1@, float[?,?] c1@, float[?,?] y@) {
        on@ = Identity(go@)
      )";
    text += backwards ? "t@ = Sub(last, i@)\n" : "t@ = Identity(i@)\n";
    text += "x@ = Gather(projected@, t@)\n" + (is_lstm_ ? lstm() : gates_ == 3 ? gru() : plain());
    text += has_input(node_, 4) ? R"(
        active@ = Less(t@, lengths)
        h1@ = Where(active@, hn@, h@)
        c1@ = Where(active@, cn@, c@)
        y@ = Where(active@, hn@, blank) }>
      )"
                                : "h1@ = Identity(hn@) c1@ = Identity(cn@) y@ = Identity(hn@) }>\n";
    text += backwards ? reversed("ordered@", "outputs@") : "ordered@ = Identity(outputs@)\n";
    text += "ys@ = Unsqueeze(ordered@, second) hl@ = Unsqueeze(hs@, first) cl@ = Unsqueeze(cs@, first)\n";
    std::ranges::replace(text, '@', static_cast<char>('0' + number));
    return text;
  }

 private:
  // Gates [first, last) of a tensor's last axis.
  std::string part(const std::string& result, std::string_view x, int64_t first, int64_t last) const {
    return integers(result + "_from", {first * hidden_}) + integers(result + "_to", {last * hidden_}) +
           fmt::format("{0} = Slice({1}, {0}_from, {0}_to, final)\n", result, x);
  }

  std::string activate(std::string_view result, int which, std::string_view x) const {
    if (find_attribute(node_, "clip") == nullptr) return fmt::format("{} = {}({})\n", result, activations_[which], x);
    return fmt::format("{0}_clipped = Clip({2}, floor, ceiling) {0} = {1}({0}_clipped)\n", result, activations_[which],
                       x);
  }

  std::string prepare() const {
    std::string text = "w@ = Gather(X1, d@) wt@ = Transpose(w@) r@ = Gather(X2, d@) rt@ = Transpose(r@)\n";
    text += has_input(node_, 3) ? "b@ = Gather(X3, d@)\n"
                                : integers("b_shape@", {2 * gates_ * hidden_}) + "b@ = ConstantOfShape(b_shape@)\n";
    text += part("wb@", "b@", 0, gates_) + part("rb@", "b@", gates_, 2 * gates_);
    text += "product@ = MatMul(sequence, wt@) projected@ = Add(product@, wb@)\n";
    for (const auto& [state, input] : {std::pair("h0@", 5), {"c0@", 6}}) {
      text += has_input(node_, input)
                  ? fmt::format("{} = Gather<axis = {}>(X{}, d@)\n", state, int_attribute(node_, "layout", 0), input)
                  : fmt::format("{} = Identity(blank)\n", state);
    }
    return text;
  }

  std::string plain() const {
    return "m@ = Gemm(h@, rt@, rb@) all@ = Add(m@, x@) cn@ = Identity(c@)\n" + activate("hn@", 0, "all@");
  }

  std::string gru() const {
    std::string text = part("rt_zr@", "rt@", 0, 2) + part("rb_zr@", "rb@", 0, 2) + part("x_zr@", "x@", 0, 2);
    text += part("rt_h@", "rt@", 2, 3) + part("rb_h@", "rb@", 2, 3) + part("x_h@", "x@", 2, 3);
    text += "m@ = Gemm(h@, rt_zr@, rb_zr@) zr@ = Add(m@, x_zr@)\n" + activate("gates@", 0, "zr@");
    text += part("update@", "gates@", 0, 1) + part("reset@", "gates@", 1, 2);
    text += int_attribute(node_, "linear_before_reset", 0) != 0
                ? "a@ = Gemm(h@, rt_h@, rb_h@) past@ = Mul(a@, reset@)\n"
                : "a@ = Mul(h@, reset@) past@ = Gemm(a@, rt_h@, rb_h@)\n";
    text += "sum@ = Add(past@, x_h@)\n" + activate("new@", 1, "sum@");
    return text + "change@ = Sub(h@, new@) kept@ = Mul(update@, change@) hn@ = Add(new@, kept@) cn@ = Identity(c@)\n";
  }

  std::string lstm() const {
    const bool has_peepholes = has_input(node_, 7);
    const auto gate = [&](const std::string& name, int position, std::string_view cell) {
      std::string text = part(name + "_sum", "all@", position, position + 1);
      if (!has_peepholes) return text + activate(name, 0, name + "_sum");
      text += part(name + "_p", "p@", position, position + 1);
      return text + fmt::format("{0}_seen = Mul({0}_p, {1}) {0}_all = Add({0}_sum, {0}_seen)\n", name, cell) +
             activate(name, 0, name + "_all");
    };
    std::string text = has_peepholes ? "p@ = Gather(X7, d@)\n" : "";
    text += "m@ = Gemm(h@, rt@, rb@) all@ = Add(m@, x@)\n" + gate("input@", 0, "c@");
    text += int_attribute(node_, "input_forget", 0) != 0
                ? "unit@ = Constant<value_float = 1.0>() forget@ = Sub(unit@, input@)\n"
                : gate("forget@", 2, "c@");
    text += part("cell@", "all@", 3, 4) + activate("new@", 1, "cell@");
    text +=
        "kept@ = Mul(forget@, c@) added@ = Mul(input@, new@) cn@ = Add(kept@, added@)\n" + gate("output@", 1, "cn@");
    return text + fmt::format("shown@ = {}(cn@) hn@ = Mul(output@, shown@)\n", activations_[2]);
  }

  const onnx::NodeProto& node_;
  std::span<const std::string> activations_;
  bool is_lstm_;
  int64_t hidden_, gates_;
};

std::string loop_settings(std::string_view x, int64_t axis) {
  return integer("axis", axis) + integer("one", 1) +
         fmt::format(R"(
    shape = Shape({}) steps = Gather(shape, axis) last = Sub(steps, one)
    always = Constant<value = bool {{1}}>()
  )",
                     x);
}

std::string recurrent_layer(const onnx::NodeProto& node, const std::vector<std::string>& usual_activations) {
  const auto* direction = find_attribute(node, "direction");
  const std::string way = direction != nullptr ? direction->s() : "forward";
  const int directions = way == "bidirectional" ? 2 : 1;
  const bool batch_first = int_attribute(node, "layout", 0) != 0;
  const std::vector<std::string> activations = activations_of(node, usual_activations, directions);

  std::string text = batch_first ? "sequence = Transpose<perm = [1,0,2]>(X0)\n" : "sequence = Identity(X0)\n";
  text += loop_settings("sequence", 0) + integers("first", {0}) + integers("second", {1}) + integers("final", {-1});
  text += integers("width", {int_attribute(node, "hidden_size", 0)});
  text +=
      "batch = Gather(shape, second) state_shape = Concat<axis = 0>(batch, width) blank = "
      "ConstantOfShape(state_shape)\n";
  if (has_input(node, 4)) text += "column = Unsqueeze(X4, second) lengths = Cast<to = 7>(column)\n";
  if (const auto* clip = find_attribute(node, "clip"))
    text += fmt::format("ceiling = Constant<value_float = {:.9e}>() floor = Neg(ceiling)\n", clip->f());
  for (int i = 0; i < directions; ++i) {
    const std::size_t count = usual_activations.size();
    text += Direction(node, std::span(activations).subspan(i * count, count)).text(i, i == 1 || way == "reverse");
  }
  for (const auto& [output, name, axis, order] :
       {std::tuple(0, "ys", 1, "2,0,1,3"), {1, "hl", 0, "1,0,2"}, {2, "cl", 0, "1,0,2"}}) {
    text += fmt::format("{0} = Concat<axis = {1}>({0}0{2})\n", name, axis,
                        directions == 2 ? fmt::format(", {}1", name) : "");
    text += fmt::format("Y{} = {}({})\n", output,
                        batch_first ? fmt::format("Transpose<perm = [{}]>", order) : "Identity", name);
  }
  return text;
}

// ONNX Runtime's form has transposed 8-bit weights, each with a scale per direction or per column.
std::string dynamic_lstm(const onnx::NodeProto& node) {
  std::string weights;
  for (const auto& [input, scale] : {std::pair(1, 8), {2, 10}}) {
    weights += fmt::format(R"(
      column{0} = Constant<value_ints = [0,1,-1]>()
      scale{0} = Reshape(X{1}, column{0}) zero{0} = Reshape(X{2}, column{0})
      steps{0} = Cast<to = 1>(X{0}) wide_zero{0} = Cast<to = 1>(zero{0}) centred{0} = Sub(steps{0}, wide_zero{0})
      real{0} = Mul(centred{0}, scale{0}) weights{0} = Transpose<perm = [0,2,1]>(real{0})
    )",
                           input, scale, scale + 1);
  }
  std::string layer = recurrent_layer(node, {"Sigmoid", "Tanh", "Tanh"});
  for (const std::string input : {"1", "2"}) {
    for (std::size_t at = 0; (at = layer.find("X" + input)) != std::string::npos;)
      layer.replace(at, 2, "weights" + input);
  }
  return weights + layer;
}

int64_t setting(const onnx::NodeProto& node, std::string_view name, int position) {
  const auto* list = find_attribute(node, name);
  return list != nullptr && position < list->ints_size() ? list->ints(position) : 0;
}

// Moves the first axis to the position that the node asks for.
std::string place_scan_output(const onnx::NodeProto& node, int output, int position) {
  const std::string name = fmt::format("ordered{}", output), source = fmt::format("result{}", output);
  const std::string text = setting(node, "scan_output_directions", position) != 0
                               ? reversed(name, source)
                               : fmt::format("{} = Identity({})\n", name, source);
  const int64_t axis = setting(node, "scan_output_axes", position);
  if (axis == 0) return text + fmt::format("Y{} = Identity({})\n", output, name);
  const auto& type = subgraph_of(node, "body").output(output).type().tensor_type();
  std::vector<int> order = first_axes(type.shape().dim_size() + 1);
  if (!type.has_shape() || axis >= count_of(order) || axis < -count_of(order))
    fail("scan_output_axes needs the shapes of the body's outputs; run ONNX's shape inference on the model");
  std::rotate(order.begin(), order.begin() + 1, order.begin() + 1 + (axis < 0 ? axis + count_of(order) : axis));
  return text + fmt::format("Y{} = Transpose<perm = [{}]>({})\n", output, fmt::join(order, ","), name);
}

std::string scan(const onnx::NodeProto& node) {
  const onnx::GraphProto& body = subgraph_of(node, "body");
  const int64_t scanned = int_attribute(node, "num_scan_inputs", 0);
  if (scanned < 1 || scanned > node.input_size() || body.input_size() != node.input_size() ||
      body.output_size() != node.output_size())
    fail("its body does not fit its inputs and outputs");
  const int states = node.input_size() - static_cast<int>(scanned);
  std::string initial, parameters, outputs, slices, after;
  std::vector<std::string> results;
  for (int i = 0; i < node.input_size(); ++i) {
    if (i < states) {
      initial += fmt::format(", X{}", i);
      parameters += fmt::format(", IN{}", i);
      continue;
    }
    slices += fmt::format("IN{0} = Gather<axis = {1}>(X{0}, {2})\n", i, setting(node, "scan_input_axes", i - states),
                          setting(node, "scan_input_directions", i - states) != 0 ? "back" : "i");
  }
  for (int i = 0; i < node.output_size(); ++i) {
    outputs += fmt::format(", out{}", i);
    results.push_back(fmt::format("{}{}", i < states ? "Y" : "result", i));
    if (i >= states) after += place_scan_output(node, i, i - states);
  }
  return loop_settings(fmt::format("X{}", states), setting(node, "scan_input_axes", 0)) +
         fmt::format(
             "{} = Loop(steps, always{}) <body = step (int64 i, bool go{}) => (bool on{}) {{ on = Identity(go) back = "
             "Sub(last, i) {} }}>\n",
             fmt::join(results, ", "), initial, parameters, outputs, slices) +
         after;
}

}  // namespace

void add_recurrent_layers(Spellings& spellings) {
  spellings["RNN"] = [](const onnx::NodeProto& node) { return recurrent_layer(node, {"Tanh"}); };
  spellings["GRU"] = [](const onnx::NodeProto& node) { return recurrent_layer(node, {"Sigmoid", "Tanh"}); };
  spellings["LSTM"] = [](const onnx::NodeProto& node) { return recurrent_layer(node, {"Sigmoid", "Tanh", "Tanh"}); };
  spellings["com.microsoft.DynamicQuantizeLSTM"] = dynamic_lstm;
  spellings["Scan"] = scan;
}

}  // namespace octavo::model
