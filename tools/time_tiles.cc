// Times the likeliest tiles on each step of an engine, and prints the table that fit_tile_costs.py reads.
#include <CLI/CLI.hpp>

#include "engine/tuning.h"

int main(int argc, char** argv) try {  // NOLINT(bugprone-exception-escape)
  namespace engine = octavo::engine;
  namespace fs = std::filesystem;
  fs::path path;
  std::vector<fs::path> cases;
  int ranks = 16;
  CLI::App app(
      "Prints a line per step and tile: case, step, rank, family, tile, microseconds, and the cost model's terms.");
  app.add_option("engine", path)->required();
  app.add_option("inputs", cases, "A .npz file for each case")->required();
  app.add_option("--ranks", ranks, "How many tiles to try");
  CLI11_PARSE(app, argc, argv);

  const engine::EngineFile file = engine::parse(octavo::read_file(path));
  octavo::cuda::KernelImages images;
  for (const fs::path& inputs : cases) {
    for (const engine::TileTime& time : engine::time_tiles(file, octavo::load_tensors(inputs), 0, ranks, images)) {
      fmt::print("{}\t{}\t{}\t{}\t{}\t{:.3f}\t{}\n", inputs.stem().string(), time.step, time.rank,
                 name_of(time.tile.family), time.tile.text(), time.milliseconds * 1000, fmt::join(time.terms, "\t"));
    }
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
