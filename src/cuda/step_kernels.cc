#include "cuda/step_kernels.h"

namespace octavo::cuda {

StepKernels::StepKernels(const plan::Plan& plan, const plan::Step& step, const Target& target)
    : source(plan, step), tiles(candidate_tiles(plan, step, target)), target_(target), keys_(tiles.size()) {}

const std::string& StepKernels::key(int tile) {
  if (keys_[tile].empty()) keys_[tile] = kernel_key(source.with_tile(tiles[tile]), target_);
  return keys_[tile];
}

std::string StepKernels::choice_key(const plan::Binding& binding) {
  return fmt::format("tuned/{}/{}/{}", key(0), target_.multiprocessors, fmt::join(source.sizes(binding, false), ","));
}

std::vector<int> StepKernels::rank(const Workload& workload, const plan::Binding& binding, const KernelImages& images) {
  std::vector<int> order = workload.rank(tiles);
  if (const auto tuned = tiles.size() > 1 ? images.find(choice_key(binding)) : images.end(); tuned != images.end())
    std::ranges::stable_partition(order, [&](int i) { return tiles[i].text() == tuned->second; });
  return order;
}

}  // namespace octavo::cuda
