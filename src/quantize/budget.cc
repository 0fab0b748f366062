// Noise from different layers adds up, near enough. So runs of layers are tried alone in INT8, and those that must go
// are halved again and again, which finds a few culprits among many layers in few trials.
#include "quantize/budget.h"

namespace octavo::quantize {
namespace {

constexpr int kMostSplits = 32, kMostReturns = 6;
// Layers that take less of the time are not worth a trial.
constexpr double kNegligibleShare = 0.005;
// A value that passes through memory costs as much more in float as this many multiply-adds.
constexpr double kCostOfAValue = 8;

struct Group {
  std::span<const WeightedLayer> layers;
  double cost = 0;
  double noise = 0;  ///< the squared error that they cause alone
};

class Search {
 public:
  Search(const Scheme& scheme, const Recipe& recipe, const Trials& trials, double max_error)
      : scheme_(scheme), recipe_(recipe), trials_(trials), max_error_(max_error) {}

  Retreat from(double first_error) {
    groups_ = {{scheme_.layers, cost_of(scheme_.layers), first_error * first_error}};
    negligible_ = groups_[0].cost * kNegligibleShare;
    Retreat retreat{{}, {}, first_error};
    // Each time, that many groups have the share of the noise that has to go.
    std::size_t count = 0;
    double share_left = 1, error = first_error;
    while (error > max_error_) {
      share_left = std::min(share_left, noise_from(count) / noise_from(0)) * 0.9 * std::pow(max_error_ / error, 2);
      while (split_costliest(count_to_leave(share_left))) count = 0;
      count = std::clamp(count_to_leave(share_left), std::min(count + 1, groups_.size()), groups_.size());
      retreat.layers = layers_of({groups_.data(), count});
      retreat.meters = trials_.measure(recipe_(retreat.layers));
      error = worst_error(retreat.meters);
      if (count == groups_.size()) break;
    }
    groups_.resize(count);
    return_the_needless(retreat);
    return retreat;
  }

 private:
  double cost_of(std::span<const WeightedLayer> layers) const {
    double cost = 0;
    for (const WeightedLayer& layer : layers) {
      const Carried& input = scheme_.carried.at(layer.input);
      cost += static_cast<double>(layer.multiply_adds) +
              kCostOfAValue * static_cast<double>(input.positions * std::ssize(input.channels));
    }
    return cost;
  }

  double noise_from(std::size_t first) const {
    double noise = std::numeric_limits<double>::min();
    for (const Group& group : std::span(groups_).subspan(first)) noise += group.noise;
    return noise;
  }

  std::size_t count_to_leave(double share) const {
    std::size_t count = 1;
    while (count < groups_.size() && noise_from(count) > share * noise_from(0)) ++count;
    return count;
  }

  static FloatLayers layers_of(std::span<const Group> groups) {
    FloatLayers layers;
    for (const Group& group : groups) {
      const std::string others =
          group.layers.size() > 1 ? fmt::format("with {} beside it, ", group.layers.size() - 1) : "";
      for (const WeightedLayer& layer : group.layers)
        layers[layer.output] =
            fmt::format("the accuracy budget: {}it adds an error of {:.2g}", others, std::sqrt(group.noise));
    }
    return layers;
  }

  Group tried_alone(std::span<const WeightedLayer> layers) const {
    FloatLayers others;
    for (const WeightedLayer& layer : scheme_.layers) others[layer.output] = "on trial";
    for (const WeightedLayer& layer : layers) others.erase(layer.output);
    return {layers, cost_of(layers), std::pow(worst_error(trials_.measure(recipe_(others), /*roughly=*/true)), 2)};
  }

  // Among the first `count`. Keeps the groups in order of noise for their cost.
  bool split_costliest(std::size_t count) {
    const auto worth = [](const Group& group) { return group.layers.size() > 1 ? group.cost : 0; };
    Group& costliest = *std::ranges::max_element(std::span(groups_).first(count), {}, worth);
    if (worth(costliest) <= negligible_ || count_of(groups_) > kMostSplits) return false;
    const std::span<const WeightedLayer> layers = costliest.layers;
    costliest = tried_alone(layers.first(layers.size() / 2));
    groups_.push_back(tried_alone(layers.subspan(layers.size() / 2)));
    std::ranges::stable_sort(groups_, std::greater{}, [](const Group& group) { return group.noise / group.cost; });
    return true;
  }

  // The last group to go may have made cheaper ones needless, and the estimate may have been too careful.
  void return_the_needless(Retreat& retreat) {
    int tries = 0;
    for (int i = count_of(groups_) - 1; i >= 0 && groups_.size() > 1 && tries < kMostReturns; --i) {
      const double room = std::pow(max_error_, 2) - std::pow(worst_error(retreat.meters), 2);
      if (groups_[i].noise > 2 * room) continue;
      std::vector<Group> fewer = groups_;
      fewer.erase(fewer.begin() + i);
      Judge::Meters meters = trials_.measure(recipe_(layers_of(fewer)));
      if (++tries; worst_error(meters) > max_error_) continue;
      groups_ = std::move(fewer);
      retreat = {layers_of(groups_), std::move(meters), retreat.first_error};
    }
  }

  const Scheme& scheme_;
  const Recipe& recipe_;
  const Trials& trials_;
  double max_error_, negligible_ = 0;
  std::vector<Group> groups_;
};

}  // namespace

Retreat hold_to_budget(const Scheme& scheme, const Recipe& recipe, const Trials& trials, double max_error,
                       const Log& log) {
  Judge::Meters meters = trials.measure(recipe({}));
  const double error = worst_error(meters);
  if (error <= max_error || scheme.layers.empty()) return {{}, std::move(meters), error};
  if (log)
    log(fmt::format("the error is {:.3g}, over the budget of {}; looking for the layers at fault", error, max_error));
  return Search(scheme, recipe, trials, max_error).from(error);
}

}  // namespace octavo::quantize
