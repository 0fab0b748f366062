#include "quantize/trials.h"

#include "engine/devices.h"
#include "engine/state.h"
#include "model/order.h"

namespace octavo::quantize {
namespace {

// In multiply-adds. A GPU repays compiling each trial's kernels only for a large model.
constexpr double kWork = 150e9, kRoughWork = 10e9, kWorthAGpu = 50e9;
constexpr std::size_t kFewestRuns = 4, kMostRoughRuns = 16, kMostExactBytes = std::size_t{512} << 20;

std::size_t runs_within(double work, const Scheme& scheme) {
  return static_cast<std::size_t>(work / static_cast<double>(std::max<int64_t>(scheme.multiply_adds, 1)));
}

}  // namespace

Trials::Trials(const onnx::ModelProto& model, const Scheme& scheme, std::vector<Run> kept,
               const std::shared_ptr<plan::Backend>& backend, int threads, std::function<void()> between_runs)
    : judge_(model),
      runs_(std::move(kept)),
      rough_runs_(std::clamp<std::size_t>(runs_within(kRoughWork, scheme), 1, kMostRoughRuns)),
      backend_(backend->device().is_cuda() && runs_within(kWorthAGpu, scheme) > 0
                   ? engine::make_backend(Device::cpu(), threads)
                   : backend),
      between_runs_(std::move(between_runs)) {
  const Engine exact = engine::for_brief_use(with_means(judge_.exact_form(model), scheme), backend_);
  const std::size_t most = std::min(runs_.size(), std::max(kFewestRuns, runs_within(kWork, scheme)));
  for (std::size_t bytes = 0; exact_.size() < most && bytes < kMostExactBytes; between_runs_()) {
    const Run& run = runs_[exact_.size()];
    exact_.push_back(within(run.name, [&] { return exact.run(run.inputs); }));
    for (const auto& [name, tensor] : exact_.back()) bytes += tensor.bytes();
  }
  runs_.resize(exact_.size());
}

onnx::ModelProto Trials::with_means(onnx::ModelProto model, const Scheme& scheme) {
  constexpr int kOpsetOfAxesAsInput = 18;
  model::GraphWriter writer(*model.mutable_graph());
  for (const Site& site : scheme.rounded_sites()) {
    Shape axes;
    for (int axis = 0; axis < scheme.carried.at(site).rank; ++axis) {
      if (axis != site.axis) axes.push_back(axis);
    }
    onnx::NodeProto& node =
        writer.add_node(axes.empty() ? "Identity" : "ReduceMean", site.tensor + "/mean", {site.tensor});
    if (!axes.empty() && model::opset_of(model) < kOpsetOfAxesAsInput) {
      model::set_attribute(node, "axes", axes);
    } else if (!axes.empty()) {
      node.add_input(writer.add_constant(site.tensor + "/axes", make_tensor(DType::Int64, {count_of(axes)}, axes)));
    }
    writer.add_output(mean_outputs_[site] = node.name(), DType::Float32);
  }
  model::remove_unused(*model.mutable_graph());
  return model;
}

std::vector<float> Trials::means(const Site& site) const {
  if (!mean_outputs_.contains(site)) return {};
  std::vector<double> sums;
  double count = 0;
  for (const Tensors& outputs : exact_) {
    const auto means = elements_of<float>(outputs.at(mean_outputs_.at(site)));
    if (!std::ranges::all_of(means, [](float mean) { return std::isfinite(mean); })) continue;
    sums.resize(means.size());
    std::ranges::transform(sums, means, sums.begin(), std::plus{});
    ++count;
  }
  for (double& sum : sums) sum /= count;
  return {sums.begin(), sums.end()};
}

int64_t Trials::samples() const {
  return std::transform_reduce(runs_.begin(), runs_.end(), int64_t{0}, std::plus{}, std::mem_fn(&Run::samples));
}

Judge::Meters Trials::measure(onnx::ModelProto quantized, bool roughly) const {
  Judge::Meters meters = judge_.meters();
  if (meters.empty()) return meters;
  const Engine engine = engine::for_brief_use(judge_.judged_form(std::move(quantized)), backend_);
  for (std::size_t i = 0; i < std::min(runs_.size(), roughly ? rough_runs_ : runs_.size()); ++i, between_runs_()) {
    const Tensors inputs = judge_.with_choices(runs_[i].inputs, exact_[i]);
    Judge::add(meters, exact_[i], within(runs_[i].name, [&] { return engine.run(inputs); }));
  }
  return meters;
}

}  // namespace octavo::quantize
