#include <chrono>
#include <random>

#include "base/json.h"
#include "base/system.h"
#include "engine/inputs.h"
#include "octavo/tools.h"

namespace octavo {
namespace {

using Clock = std::chrono::steady_clock;

// Sorted milliseconds per call of `work`.
std::vector<double> time_calls(double seconds, const std::function<void()>& work) {
  constexpr std::size_t kFewest = 3, kMost = 1'000'000;
  std::vector<double> times;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  while (times.size() < kFewest || (Clock::now() < deadline && times.size() < kMost)) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

double percentile(const std::vector<double>& sorted, int percent) {
  return sorted[(sorted.size() - 1) * percent / 100];
}

}  // namespace

Tensors random_inputs(const Engine& engine, const Shapes& shapes, const ValueRanges& ranges, unsigned seed) {
  Shapes all = shapes;
  if (!shapes.contains("")) all.merge(engine.usual_shapes());
  for (const auto& entry : ranges) {
    if (!entry.first.empty() && std::ranges::count(engine.inputs(), entry.first, &TensorInfo::name) == 0)
      fail("there is a range of values for '{}', which is no input of the model", entry.first);
  }
  const Json seen = Json::parse(engine.report()).value("input_ranges", Json::object());
  for (const TensorInfo& info : engine.inputs()) {
    if (engine::is_fixed(info) && !shapes.contains("")) all.try_emplace(info.name, info.shape);
    if (!all.contains(info.name) && !all.contains(""))
      fail("input '{}' has the dynamic shape {}; give a size with --input-shapes", info.name, format_shape(info.shape));
  }
  std::mt19937 generator(seed);
  Tensors inputs;
  for (const Shape& shape : engine::in_order(engine.inputs(), all)) {
    const TensorInfo& info = engine.inputs()[inputs.size()];
    Json range = seen.value(info.name, Json{{"min", 0}, {"max", is_float(info.dtype) ? 1 : 2}});
    if (const auto given = ranges.find(ranges.contains(info.name) ? info.name : ""); given != ranges.end())
      range = {{"min", given->second.first}, {"max", given->second.second + (is_float(info.dtype) ? 0 : 1)}};
    std::uniform_real_distribution<double> distribution(range.at("min"), range.at("max"));
    const Tensor tensor(info.dtype, shape);
    visit(info.dtype, [&]<class T>(T) {
      std::ranges::generate(elements_of<T>(tensor),
                            [&] { return static_cast<T>(static_cast<decltype(+T{})>(distribution(generator))); });
    });
    inputs[info.name] = tensor;
  }
  return inputs;
}

std::string benchmark(const Engine& engine, const Tensors& given, const BenchmarkOptions& options) {
  Tensors inputs, outputs;
  Shapes shapes;
  for (const Tensor& tensor : engine::in_order(engine.inputs(), given)) {
    const TensorInfo& info = engine.inputs()[inputs.size()];
    inputs[info.name] = engine.to_device(engine::with_declared_type(info, tensor));
    shapes[info.name] = tensor.shape();
  }
  Context context = engine.context();
  for (const auto& [name, result] : engine.run(inputs)) outputs[name] = engine.allocate(result.dtype(), result.shape());
  const auto run = [&](int times) {
    for (int i = 0; i < times; ++i) context.run(inputs, outputs);
    context.synchronize();
  };

  run(1);
  time_calls(options.seconds / 10, [&] { run(1); });
  // A GPU is also timed with runs queued back to back, which hides the cost of launching and waiting.
  const bool queues = engine.device().is_cuda();
  const std::vector<double> latency = time_calls(options.seconds / (queues ? 2 : 1), [&] { run(1); });
  const int queued = std::clamp(static_cast<int>(50 / latency[0]), 1, 100);
  const double each =
      queues ? percentile(time_calls(options.seconds / 2, [&] { run(queued); }), 50) / queued : percentile(latency, 50);
  const Shape first = inputs.empty() ? Shape() : shapes.at(engine.inputs()[0].name);

  Json json = {{"device", engine.device().name()},
               {"hardware", engine.device_description()},
               {"shapes", shapes},
               {"runs", latency.size()},
               {"latency_ms",
                {{"min", latency[0]},
                 {"median", percentile(latency, 50)},
                 {"p90", percentile(latency, 90)},
                 {"p99", percentile(latency, 99)}}},
               {"back_to_back_ms", each},
               {"samples_per_second", static_cast<double>(first.size() > 1 ? first[0] : 1) * 1000 / each},
               {"scratch_bytes", context.scratch_bytes()},
               {"peak_host_bytes", peak_resident_bytes()},
               {"steps", Json::array()}};
  for (const StepTime& step : options.steps ? context.profile(inputs) : std::vector<StepTime>()) {
    json["steps"].push_back({{"name", step.name},
                             {"kernel", step.kernel},
                             {"ms", step.milliseconds},
                             {"multiply_adds", step.multiply_adds}});
  }
  return to_text(json);
}

}  // namespace octavo
