// Operators on quantized tensors, as Q/DQ around the float operator. That form runs on the INT8 kernels.
#include "model/spellings.h"

namespace octavo::model {
namespace {

// A quantized input is followed by its scale and zero point.
std::string dequantize(int input, int axis = 1) {
  return fmt::format("x{0} = DequantizeLinear<axis = {3}>(X{0}, X{1}, X{2})\n", input, input + 1, input + 2, axis);
}

std::string quantize(int scale) { return fmt::format("Y0 = QuantizeLinear(y, X{}, X{})\n", scale, scale + 1); }

// An int32 bias is in steps of the two factors' scales.
std::string bias(const onnx::NodeProto& node, int input) {
  if (!has_input(node, input)) return "";
  return fmt::format("unit = Mul(X1, X4) steps = Cast<to = 1>(X{}) bias = Mul(steps, unit)\n", input);
}

std::string convolution(const onnx::NodeProto& node) {
  return dequantize(0) + dequantize(3, 0) + bias(node, 8) +
         fmt::format("y = Conv<like_original = 1>(x0, x3{})\n", has_input(node, 8) ? ", bias" : "") + quantize(6);
}

std::string gemm(const onnx::NodeProto& node) {
  const int64_t transposes = int_attribute(node, "transB", 0);
  return dequantize(0) + dequantize(3, transposes != 0 ? 0 : 1) + bias(node, 6) +
         fmt::format("y = Gemm<transA = {0}, transB = {1}, alpha = {2:.9e}, beta = {2:.9e}>(x0, x3{3})\n",
                     int_attribute(node, "transA", 0), transposes, float_attribute(node, "alpha", 1),
                     has_input(node, 6) ? ", bias" : "") +
         (has_input(node, 7) ? quantize(7) : "Y0 = Identity(y)");
}

std::string concatenation(const onnx::NodeProto& node) {
  std::string text;
  std::vector<std::string> parts;
  for (int input = 2; input < node.input_size(); input += 3) {
    text += dequantize(input);
    parts.push_back(fmt::format("x{}", input));
  }
  return text + fmt::format("y = Concat<like_original = 1>({})\n", fmt::join(parts, ", ")) + quantize(0);
}

std::string softmax(const onnx::NodeProto& node) {
  // Before opset 13, Softmax spans all the axes from the given one on.
  return dequantize(0) +
         fmt::format(int_attribute(node, "opset", 13) >= 13
                         ? fmt::runtime("y = Softmax<axis = {}>(x0)\n")
                         : fmt::runtime("rows = Flatten<axis = {}>(x0) soft = Softmax(rows) shape = Shape(x0) y = "
                                        "Reshape(soft, shape)\n"),
                     int_attribute(node, "axis", -1)) +
         quantize(3);
}

// (a - a_zero) (b - b_zero) * a_scale * b_scale + bias
std::string scaled_product(const onnx::NodeProto& node, std::string_view a, std::string_view a_scale,
                           std::string_view a_zero, int b_scale, int b_zero) {
  return fmt::format("sum = MatMulInteger({}, X1, {}, X{}) wide = Cast<to = 1>(sum) unit = Mul({}, X{})\n", a, a_zero,
                     b_zero, a_scale, b_scale) +
         (has_input(node, b_zero + 1) ? fmt::format("y = Mul(wide, unit) Y0 = Add(y, X{})", b_zero + 1)
                                      : "Y0 = Mul(wide, unit)");
}

Spelling unary(const std::string& op) {
  return [op](const onnx::NodeProto& node) {
    if (int_attribute(node, "channels_last", 0) != 0)
      fail("it has channels last; save the model before ONNX Runtime optimises it");
    return dequantize(0) + fmt::format("y = {}<like_original = 1>(x0)\n", op) + quantize(3);
  };
}

Spelling binary(const std::string& op) {
  return [op](const onnx::NodeProto&) {
    return dequantize(0) + dequantize(3, -1) + fmt::format("y = {}(x0, x3)\n", op) + quantize(6);
  };
}

}  // namespace

void add_quantized_operators(Spellings& spellings) {
  const auto add = [&](const std::string& op, Spelling spelling) {
    spellings["com.microsoft." + op] = std::move(spelling);
  };
  spellings["QLinearConv"] = convolution;
  spellings["QLinearMatMul"] = binary("MatMul");
  for (const std::string op : {"Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"})
    add("QLinear" + op, unary(op));
  for (const std::string op : {"Add", "Mul"}) add("QLinear" + op, binary(op));
  add("QGemm", gemm);
  add("QLinearConcat", concatenation);
  add("QLinearSoftmax", softmax);
  add("QLinearWhere",
      [](const onnx::NodeProto&) { return dequantize(1) + dequantize(4) + "y = Where(X0, x1, x4)\n" + quantize(7); });
  for (const std::string op : {"QuantizeLinear", "DequantizeLinear"})
    add(op, [op](const onnx::NodeProto&) { return fmt::format("Y0 = {}<like_original = 1>(X0, X1, X2)", op); });
  add("MatMulIntegerToFloat", [](const onnx::NodeProto& node) { return scaled_product(node, "X0", "X2", "X4", 3, 5); });
  add("DynamicQuantizeMatMul", [](const onnx::NodeProto& node) {
    return "a, scale, zero = DynamicQuantizeLinear(X0)\n" + scaled_product(node, "a", "scale", "zero", 2, 3);
  });
}

}  // namespace octavo::model
