#include "engine/tuning.h"

#include "engine/inputs.h"
#include "engine/session.h"

namespace octavo::engine {

std::vector<TileTime> time_tiles(const EngineFile& file, const Tensors& inputs, int device, int ranks,
                                 cuda::KernelImages& images) {
  const std::vector<TensorInfo> declared = model::inputs_of(file.model);
  PlanCache plans(file, cuda::kPlanOptions);
  const auto [first, sizes] =
      plans.find(plans.start(), lower::as_given(declared, shapes_of(in_order(declared, inputs))));
  cuda::precompile(first->plan, {first->plan, sizes}, cuda::Target::of_device(device), images, ranks);

  const auto first_steps = std::ranges::count(first->plan.steps, false, &plan::Step::is_setup);
  int rank = 0;
  std::vector<TileTime> round, all;
  const auto choose = [&](const cuda::Choice& choice) {
    // Later stages have sizes that depend on data.
    const bool is_tried = rank < count_of(choice.ranked) && choice.ranked.size() > 1 && std::ssize(round) < first_steps;
    const cuda::Tile& tile = choice.ranked[is_tried ? rank : 0];
    if (!choice.step.is_setup)
      round.push_back({count_of(round), is_tried ? rank : -1, tile,
                       is_tried ? choice.workload.cost_terms(tile) : cuda::CostTerms(), choice.key});
    return tile;
  };
  const Engine engine = for_brief_use(file.model, cuda::make_backend(device, images, choose), file);
  Tensors on_gpu;
  for (const auto& [name, tensor] : inputs) on_gpu[name] = engine.to_device(tensor);
  for (; rank < ranks; ++rank, round.clear()) {
    const std::vector<StepTime> times = engine.context().profile(on_gpu);
    for (TileTime& tried : round) {
      tried.milliseconds = times.at(tried.step).milliseconds;
      if (tried.rank >= 0) all.push_back(std::move(tried));
    }
  }
  return all;
}

void tune(EngineFile& file, const Tensors& inputs, int device) {
  constexpr int kRanks = 8;
  // Smaller gains are within the noise.
  constexpr double kHeadStart = 0.97;
  cuda::KernelImages tried;
  // Steps that are alike share a key, and so add up.
  std::map<std::string, std::map<std::string, double>> totals;
  for (const TileTime& time : time_tiles(file, inputs, device, kRanks, tried))
    totals[time.key][time.tile.text()] += time.milliseconds * (time.rank == 0 ? kHeadStart : 1);
  for (const auto& [key, by_tile] : totals)
    file.kernels[key] = std::ranges::min_element(by_tile, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace octavo::engine
