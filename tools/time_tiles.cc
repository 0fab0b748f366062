// Times every tile on every convolution of an engine, and prints the table that fit_tile_costs.py reads.
#include <CLI/CLI.hpp>

#include "cuda/backend.h"
#include "harness.h"

namespace octavo::tools {
namespace {

// Round r runs every layer on its tile of rank r.
void time_tiles(const engine::EngineFile& file, const std::vector<fs::path>& cases) {
  std::size_t round = 0, rounds = 0;
  std::vector<std::pair<const plan::Step*, std::optional<cuda::Tile>>> chosen;
  const auto backend = cuda::make_backend(0, {}, [&](const plan::Step& step, const std::vector<cuda::Tile>& ranked) {
    rounds = std::max(rounds, ranked.size());
    if (!step.is_setup) chosen.emplace_back(&step, round < ranked.size() ? std::optional(ranked[round]) : std::nullopt);
    return ranked[round < ranked.size() ? round : 0];
  });
  for (const fs::path& path : cases) {
    Harness harness(file, load_tensors(path), *backend, /*reuse_memory=*/true);
    std::vector<Tensor> first;
    for (round = 0, rounds = 1; round < rounds; ++round, chosen.clear()) {
      const std::vector<Tensor> outputs = harness.run();
      if (round == 0) first = outputs;
      if (!same_bytes(outputs, first)) fail("{}: the tiles of rank {} change the outputs", path.string(), round);
      const std::vector<StepTime> times = harness.profile();
      for (std::size_t i = 0; i < times.size(); ++i) {
        const auto& [step, tile] = chosen[i];
        if (!tile || !step->conv) continue;
        fmt::print("{}\t{}\t{}\t{}\t{}\t{:.3f}\t{}\n", path.stem().string(), i, round, name_of(tile->family),
                   tile->text(), times[i].milliseconds * 1000,
                   fmt::join(cuda::cost_terms(*step, *tile, harness.binding, cuda::Target::of_device(0)), "\t"));
      }
    }
  }
}

}  // namespace
}  // namespace octavo::tools

int main(int argc, char** argv) try {  // NOLINT(bugprone-exception-escape)
  std::filesystem::path engine;
  std::vector<std::filesystem::path> inputs;
  CLI::App app(
      "Prints a line per layer and tile: case, step, rank, family, tile, microseconds, and the cost model's terms.");
  app.add_option("engine", engine)->required();
  app.add_option("inputs", inputs, "A .npz file for each case")->required();
  CLI11_PARSE(app, argc, argv);
  octavo::tools::time_tiles(octavo::engine::parse(octavo::read_file(engine)), inputs);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
