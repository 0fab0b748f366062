// What an engine writes for other runtimes.
#include "engine/exports.h"

#include <bit>
#include <unordered_map>

#include "engine/state.h"
#include "model/order.h"

namespace octavo {
namespace {

// `form` is a key of what calibration measured.
void check_error(const Json& report, const std::string& form, std::optional<double> max_error,
                 std::string_view remedy) {
  const Json::json_pointer measured("/accuracy/tensorrt/" + form);
  if (!max_error || !report.contains(measured) || report.at(measured).at("error") <= *max_error) return;
  fail(
      "in this form the model's error was {:.3g}, past the limit of {}, and the layers most at fault are '{}'; {}, or "
      "raise --max-error",
      report.at(measured).at("error").get<double>(), *max_error,
      fmt::join(report.at(measured).at("layers").get<std::vector<std::string>>(), "', '"), remedy);
}

}  // namespace

onnx::ModelProto engine::signed_form(onnx::ModelProto model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  const lower::Outline outline(model);
  const auto constant = [&](const std::string& name) {
    if (outline.initializer(name) == nullptr) fail("'{}' is not a stored constant, so it cannot be made signed", name);
    return model::to_tensor(*outline.initializer(name));
  };
  std::unordered_map<std::string, std::array<std::string, 2>> changed;  // scale and zero point, by quantized tensor
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const bool quantizes = node.op_type() == "QuantizeLinear";
    if (!quantizes && node.op_type() != "DequantizeLinear") continue;
    if (node.input_size() < 3 && !quantizes && !changed.contains(node.input(0))) continue;
    const Tensor zeros = node.input_size() > 2 ? constant(node.input(2)) : octavo::zeros(DType::UInt8, {});
    const std::vector<int> zero = to_vector<int>(zeros);
    if (zeros.dtype() != DType::UInt8 && std::ranges::count(zero, 0) == std::ssize(zero)) continue;

    if (quantizes && zero.size() == 1 && constant(node.input(1)).elements() == 1) {
      const int lowest = zeros.dtype() == DType::Int8 ? -128 : 0,
                reach = std::max(zero[0] - lowest, lowest + 255 - zero[0]);
      const float scale = to_vector<float>(constant(node.input(1))).at(0) * static_cast<float>(reach) / 127;
      const auto& names = changed[node.output(0)] = {node.output(0) + "/signed_scale", node.output(0) + "/signed_zero"};
      *graph.add_initializer() = model::to_proto(names[0], make_tensor(DType::Float32, {}, std::array{scale}));
      *graph.add_initializer() = model::to_proto(names[1], octavo::zeros(DType::Int8, {}));
    }
    const auto names = changed.find(quantizes ? node.output(0) : node.input(0));
    if (names == changed.end())
      fail("{} has stored or per-channel zero points, which cannot be made signed", model::describe(node));
    node.mutable_input()->DeleteSubrange(1, node.input_size() - 1);
    for (const std::string& name : names->second) node.add_input(name);
  }
  model::remove_unused(graph);
  return model;
}

void Engine::export_onnx(const fs::path& path, bool is_signed, std::optional<double> max_error) const {
  if (is_signed)
    check_error(state_->file.report, "signed", max_error, "build with --keep-float for them or a lower --max-error");
  model::write(path, is_signed ? engine::signed_form(state_->file.model) : state_->file.model);
}

void Engine::export_tensorrt_cache(const fs::path& path, std::optional<double> max_error) const {
  if (state_->file.scales.empty())
    fail("the engine was not calibrated, so it has no scales to export; build it with --int8");
  check_error(state_->file.report, "cache", max_error, "export with --qdq --signed, build with --keep-float for them");
  std::string text = "TRT-8600-EntropyCalibration2\n";
  for (const auto& [name, scale] : state_->file.scales) {
    if (name.find('\n') != std::string::npos)
      fail("the tensor name '{}' has a line break, which TensorRT's format cannot hold", name);
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<std::uint32_t>(scale));
  }
  replace_keeping_old(path, text);
}

}  // namespace octavo
