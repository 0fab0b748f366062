// The commands that run an engine: `run` and `bench`.
#include <fmt/ranges.h>

#include "options.h"
#include "text.h"

namespace octavo::cli {
namespace {

namespace fs = std::filesystem;

struct EngineFlags {
  Common common;
  fs::path file, input_file;
  std::vector<std::string> input_shapes;

  void add_to(CLI::App& command) {
    command.add_option("engine", file, "An engine, or an ONNX file to run as it stands")->required();
    CLI::Option* given = command.add_option("--load-inputs", input_file,
                                            "A .npz, .npy or Polygraphy JSON file; without it the inputs are random");
    command.add_option("--input-shapes", input_shapes, "The shapes of random inputs, as name:[1,3,640,640]")
        ->type_name("NAME:SHAPE")
        ->excludes(given);
    common.add_device_flags(command);
    common.add_output_flags(command);
  }

  // Opens the engine and hands it, with its inputs, to `work`.
  template <class Work>
  auto with_inputs(const Work& work) const {
    const Shapes shapes = parse_shapes(input_shapes, "--input-shapes");
    const Tensors loaded = input_file.empty() ? Tensors() : load_tensors(input_file);
    const Engine engine = open(file, common.load_options());
    if (input_file.empty()) {
      if (!common.quiet) log_line("the inputs are random");
      return work(engine, random_inputs(engine, shapes));
    }
    try {
      if (const std::string warning = engine.range_warning(loaded); !warning.empty()) log_line("warning: " + warning);
      return work(engine, loaded);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: {}", input_file.string(), error.what()));
    }
  }
};

struct Run : EngineFlags {
  fs::path output_file;

  void run() const {
    refuse_same_file(output_file, {file, input_file});
    const Tensors outputs = with_inputs([](const Engine& engine, const Tensors& inputs) { return engine.run(inputs); });
    if (!output_file.empty()) save_tensors(output_file, outputs);
    Json list = Json::array();
    for (const auto& [name, tensor] : outputs) {
      list.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
      if (!common.json && !common.quiet)
        print_line("{}: {} {}", name, name_of(tensor.dtype()), shape_text(tensor.shape()));
    }
    if (common.json) print_json({{"outputs", list}});
  }
};

struct Bench : EngineFlags {
  BenchmarkOptions options;

  void run() const {
    const Json result = Json::parse(
        with_inputs([&](const Engine& engine, const Tensors& inputs) { return benchmark(engine, inputs, options); }));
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

void add_run(CLI::App& app) {
  const auto state = std::make_shared<Run>();
  CLI::App& command = *app.add_subcommand("run", "Run an engine once")->callback([state] { state->run(); });
  state->add_to(command);
  command.add_option("--save-outputs", state->output_file, "The .npz file to write");
}

void add_bench(CLI::App& app) {
  const auto state = std::make_shared<Bench>();
  CLI::App& command =
      *app.add_subcommand("bench", "Time an engine, and each of its steps")->callback([state] { state->run(); });
  state->add_to(command);
  command.add_option("--seconds", state->options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
}

}  // namespace octavo::cli
