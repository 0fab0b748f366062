#include "cuda/step_kernels.h"

namespace octavo::cuda {

StepKernels::StepKernels(const plan::Plan& plan, const plan::Step& step, const Target& target)
    : source(plan, step), tiles(candidate_tiles(plan, step, target)), target_(target), keys_(tiles.size()) {}

const std::string& StepKernels::key(int tile) {
  if (keys_[tile].empty()) keys_[tile] = kernel_key(source.with_tile(tiles[tile]), target_);
  return keys_[tile];
}

std::string StepKernels::choice_key(const plan::Binding& binding) {
  return fmt::format("{}{}/{}/{}", kChoices, key(0), target_.multiprocessors,
                     fmt::join(source.sizes(binding, false), ","));
}

std::vector<int> StepKernels::rank(const Workload& workload, const plan::Binding& binding, const KernelImages& images) {
  std::vector<int> order = workload.rank(tiles);
  const bool is_tuned = !images.empty() && is_choice(images.rbegin()->first);  // these keys sort last
  if (const auto tuned = tiles.size() > 1 && is_tuned ? images.find(choice_key(binding)) : images.end();
      tuned != images.end())
    std::ranges::stable_partition(order, [&](int i) { return tiles[i].text() == tuned->second; });
  return order;
}

std::optional<PairKernel> PairKernel::of(const plan::Plan& plan, int first, const Target& target) {
  if (first + 1 == count_of(plan.steps)) return std::nullopt;
  const std::span steps = std::span(plan.steps).subspan(first, 2);
  const auto tiles = pair_tiles(plan, steps[0], steps[1], target);
  if (!tiles) return std::nullopt;
  const bool stores_first = plan.buffers[steps[0].store.buffer].last_reader > first + 1;
  const StepSource before(plan, steps[0]), second(plan, steps[1], &before);
  const std::string source = second.after(before, (*tiles)[0], (*tiles)[1], stores_first);
  return PairKernel{steps, *tiles, second, stores_first, source, kernel_key(source, target)};
}

bool PairKernel::suits(const plan::Binding& binding, const Target& target) const {
  return Workload(steps[0], binding, target).gains_from_pair(steps[1], stores_first, tiles[0].in_groups) &&
         !binding.overwrites(steps[1], steps[0]);
}

}  // namespace octavo::cuda
