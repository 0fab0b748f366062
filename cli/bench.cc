#include "build_flags.h"
#include "text.h"

namespace octavo::cli {
namespace {

struct Bench {
  Common common;
  RandomFlags random;
  std::filesystem::path file, input_file;
  BenchmarkOptions options;

  void run() const {
    const Engine engine = open(file, common.load_options());
    if (input_file.empty() && !common.quiet) log_line("the inputs are random");
    const Tensors inputs = input_file.empty() ? random.batches(engine)[0] : load_tensors(input_file);
    const Json result = Json::parse(naming(input_file.string(), [&] { return benchmark(engine, inputs, options); }));
    if (common.json) return print_json(result);
    for (const auto& [name, shape] : result.at("shapes").items()) print_line("input: {} {}", name, shape_text(shape));
    const auto latency = [&](const char* which) { return result.at("latency_ms").at(which).get<double>(); };
    print_line("latency: median {:.3f} ms, min {:.3f}, p90 {:.3f}, p99 {:.3f}, over {} runs", latency("median"),
               latency("min"), latency("p90"), latency("p99"), result.at("runs").dump());
    print_line("throughput: {:.1f} samples/s, {:.3f} ms a run back to back",
               result.at("samples_per_second").get<double>(), result.at("back_to_back_ms").get<double>());
    print_line("memory: {} of activations, {} peak on the host", bytes_text(result.at("scratch_bytes")),
               bytes_text(result.at("peak_host_bytes")));
    if (!common.quiet) print_steps(result.at("steps"));
  }

  void print_steps(std::vector<Json> steps) const {
    constexpr std::size_t kSlowest = 10;
    const std::size_t count = steps.size();
    if (!common.verbose) {
      std::ranges::stable_sort(steps, std::greater{}, [](const Json& step) { return step.at("ms").get<double>(); });
      steps.resize(std::min(count, kSlowest));
    }
    print_line("{}:", steps.size() < count
                          ? fmt::format("slowest {} of {} steps (--verbose lists all)", steps.size(), count)
                          : "steps");
    for (const Json& step : steps) {
      const double milliseconds = step.at("ms"), work = step.at("multiply_adds");
      print_line("  {:9.4f} ms {:>14}  {:<32} {}", milliseconds,
                 work > 0 && milliseconds > 0 ? fmt::format("{:.0f} GOP/s", 2e-6 * work / milliseconds) : "",
                 step.at("kernel").get<std::string>(), step.at("name").get<std::string>());
    }
  }
};

}  // namespace

void add_bench(CLI::App& app) {
  const auto state = std::make_shared<Bench>();
  CLI::App& command = add_command(app, "bench", "Time an engine, and each of its steps", state);
  command.add_option("engine", state->file, "An engine, or an ONNX file to run as it stands")->required();
  command.add_option("--load-inputs", state->input_file,
                     "A .npz, .npy or Polygraphy JSON file; without it the inputs are random");
  state->random.add_to(command);
  state->common.add_device_flags(command);
  state->common.add_output_flags(command);
  command.add_option("--seconds", state->options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
}

}  // namespace octavo::cli
