// What is done with each kind of input.
#include "base/hash.h"
#include "harness.h"
#include "options.h"

namespace octavo::fuzz {
namespace {

template <class T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// From an index, a zero byte and a model, with the lengths and checksum that keep mere damage from getting this far.
std::string sealed(std::string_view bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\0')),
                         model = bytes.substr(std::min(text.size() + 1, bytes.size()));
  std::string index(text);
  constexpr std::string_view kLength = "MODEL_BYTES";
  if (const std::size_t at = index.find(kLength); at != std::string::npos)
    index.replace(at, kLength.size(), std::to_string(model.size()));
  const std::string payload = index + std::string(model);
  return "\x89OCTAVO\n" + little_endian<std::uint32_t>(1) + little_endian<std::uint32_t>(index.size()) +
         little_endian<std::uint64_t>(payload.size()) + digest(payload) + payload;
}

}  // namespace

void try_arrays(std::string_view bytes) {
  unless_refused([&] { load_tensors(as_file(bytes)); });
  polygraphy::load_results(as_file(bytes));
}

void try_cache(std::string_view bytes) {
  BuildOptions options = lone_cpu();
  options.precision = Precision::INT8;
  options.cache = as_file(bytes);
  inspect(options.cache);
  read_cache(options.cache);
  const Engine engine = build(stored("1.onnx"), options);
  unless_refused([&] { run(engine); });
  engine.export_onnx("/dev/null", /*is_signed=*/true);
}

void try_engine(std::string_view bytes) {
  const fs::path path = as_file(bytes.starts_with('{') ? sealed(bytes) : std::string(bytes));
  inspect(path);
  LoadOptions untrusted = lone_cpu();
  untrusted.recompile = true;
  const Engine engine = load(path, untrusted);
  unless_refused([&] { run(engine); });
  engine.report();
  engine.serialize();
  engine.largest_output_shapes();
  engine.export_onnx("/dev/null", /*is_signed=*/true);
}

// One word to a line.
void try_flags(std::string_view bytes) {
  CLI::App command;
  cli::ProfileFlags shapes;
  cli::PreprocessFlags preprocess;
  shapes.add_to(command);
  preprocess.add_to(command);
  BuildOptions options = lone_cpu();
  try {
    cli::parse(command, CLI::detail::split(std::string(bytes), '\n'));
    options.profiles = shapes.profiles();
    preprocess.recipe();
  } catch (const CLI::ParseError&) {
    return;
  }
  if (!options.profiles.empty()) build(stored("1.onnx"), options).largest_output_shapes();
}

void try_model(std::string_view bytes) {
  const fs::path path = as_file(bytes);
  const Engine engine = build(path, lone_cpu());
  run(engine);
  BuildOptions options = lone_cpu();
  options.precision = Precision::INT8;
  options.max_error.reset();
  options.calibration = [&, left = 1](const std::vector<std::string>&) mutable {
    return left-- > 0 ? std::optional(small_inputs(engine)) : std::nullopt;
  };
  if (engine.report().find("\"layers\":[]") == std::string::npos) run(build(path, options));
}

}  // namespace octavo::fuzz
