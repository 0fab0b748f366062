#include "quantize/steps.h"

#include <cmath>

namespace octavo::quantize {
namespace {

constexpr int kSignedZero = 128;
// A zero point costs a little time, so it must cut the rounding noise to this share.
constexpr double kZeroPointMustLeave = 0.7;
// A channel far below the median may be louder later, and one far above it says nothing about the others.
constexpr double kSpreadFromMedian = 16;
// How far a quiet channel may be widened, for each unit of doubt.
constexpr double kQuietGrowth = 32;
// Activations peak further above their usual size than weights do, so they need the finer steps.
constexpr double kActivationsShare = 0.4;
// Keeps scales, their inverses and their products with weights far from the ends of float32.
constexpr double kSmallestScale = 1e-20;

using Scales = std::map<Site, std::vector<double>>;

// The least step that spans a range when `zero` of the 255 steps lie below 0.
double least_step(const Ranges& ranges, std::size_t channel, int zero) {
  const double below = -std::min(ranges.lowest[channel], 0.0F), above = std::max(ranges.highest[channel], 0.0F);
  return std::max(below > 0 ? below / zero : 0, above / (255 - zero));
}

// Tensors that meet in a Concat must share their zero point. Gives each rounded tensor's group.
std::vector<std::vector<Site>> zero_point_groups(const Scheme& scheme) {
  std::map<Site, Site> parent;
  const auto leader = [&](Site site) {
    for (; parent.contains(site); site = parent.at(site)) {
      if (Site& above = parent.at(site); parent.contains(above)) above = parent.at(above);
    }
    return site;
  };
  for (const auto& [site, tensor] : scheme.carried) {
    for (std::size_t i = 1; i < tensor.channels.size(); ++i) {
      if (tensor.channels[i].site == tensor.channels[i - 1].site) continue;
      if (const Site a = leader(tensor.channels[i].site), b = leader(tensor.channels[0].site); a != b) parent[a] = b;
    }
  }
  std::map<Site, std::vector<Site>> members;
  for (const Site& site : scheme.rounded_sites()) members[leader(site)].push_back(site);
  std::vector<std::vector<Site>> groups;
  for (auto& [site, group] : members) groups.push_back(std::move(group));
  return groups;
}

// Only even ones, which can be added before rounding without moving ties.
int best_zero(const std::vector<Site>& group, const std::map<Site, Ranges>& all) {
  std::array<double, 128> noise{};
  bool has_negatives = false;
  for (const Site& site : group) {
    const Ranges& ranges = all.at(site);
    for (std::size_t channel = 0; channel < ranges.lowest.size(); ++channel) {
      has_negatives |= ranges.lowest[channel] < 0;
      const double signed_step = least_step(ranges, channel, kSignedZero);
      for (int half = 1; half < count_of(noise) && signed_step > 0; ++half) {
        const double ratio = least_step(ranges, channel, 2 * half) / signed_step;
        noise[half] += ratio * ratio;
      }
    }
  }
  if (!has_negatives) return 0;
  const auto* const best = std::min_element(noise.begin() + 1, noise.end());
  return *best < kZeroPointMustLeave * noise[kSignedZero / 2] ? 2 * static_cast<int>(best - noise.begin())
                                                              : kSignedZero;
}

// How little a channel's own range is to be trusted, from 0 to 1. Few samples, or few positions in each, miss the peaks
// of channels that seldom fire; channels that swing both ways fire all the time. The constants were fitted on
// classifiers, detectors and a segmenter, by their error on samples that calibration had not seen.
double doubt_in_ranges(int64_t samples, int64_t positions, int zero) {
  const double evidence = std::sqrt(static_cast<double>(samples)) * std::pow(static_cast<double>(positions), 0.65);
  return std::min(160 / evidence / (zero == kSignedZero ? 3 : 1), 1.0);
}

// Each channel's step, moved towards the loud channels' by `doubt`.
std::vector<double> tight_scales(const Ranges& ranges, int zero, double doubt) {
  std::vector<double> scales, active;
  for (std::size_t channel = 0; channel < ranges.lowest.size(); ++channel)
    scales.push_back(least_step(ranges, channel, zero));
  std::ranges::copy_if(scales, std::back_inserter(active), [](double scale) { return scale > 0; });
  std::ranges::sort(active);
  const double median = active.empty() ? 0 : active[active.size() / 2],
               quiet = std::max(median / kSpreadFromMedian, kSmallestScale);
  const double loud = active.empty() ? 0 : *std::prev(std::ranges::upper_bound(active, median * kSpreadFromMedian));
  for (double& scale : scales) {
    scale = scale > kSmallestScale ? std::clamp(quiet, scale, scale * (1 + kQuietGrowth * doubt)) : quiet;
    if (scale < loud) scale *= std::pow(loud / scale, doubt);
  }
  return scales;
}

// Each input channel's largest weight, with every filter scaled to a largest weight of 1.
std::vector<double> channel_weights(const WeightedLayer& layer, std::size_t channels) {
  std::vector<float> of_filter(layer.filters());
  layer.for_each_kernel([&](std::span<const float> kernel, int64_t filter, int64_t) {
    for (const float weight : kernel) of_filter[filter] = std::max(of_filter[filter], std::abs(weight));
  });
  std::vector<double> of_channel(channels);
  layer.for_each_kernel([&](std::span<const float> kernel, int64_t filter, int64_t channel) {
    for (const float weight : kernel) {
      if (weight != 0)
        of_channel[channel] = std::max<double>(of_channel[channel], std::abs(weight) / of_filter[filter]);
    }
  });
  return of_channel;
}

// A reader's weights absorb the scales, so a channel with a tight scale gets tiny weights, which round badly. The
// geometric mean shares that burden between activations and weights, and leaves quiet channels room to grow.
void offer_balanced(const std::vector<Source>& channels, const std::vector<double>& weights, const Scales& tight,
                    Scales& balanced) {
  double widest = 0, strongest = 0;
  for (std::size_t i = 0; i < channels.size(); ++i) {
    const double scale = tight.at(channels[i].site)[channels[i].channel];
    widest = std::max(widest, scale);
    strongest = std::max(strongest, scale * weights[i]);
  }
  for (std::size_t i = 0; i < channels.size(); ++i) {
    const auto& [site, channel] = channels[i];
    const double scale = tight.at(site)[channel];
    const double wanted = weights[i] > 0
                              ? std::clamp(kActivationsShare * std::sqrt(scale * strongest / weights[i]), scale, widest)
                              : widest;
    double& chosen = balanced.try_emplace(site, tight.at(site).size(), INFINITY).first->second[channel];
    chosen = std::min(chosen, wanted);
  }
}

// Channels with the very same least value rest on it, as after a ReLU and a shift. It must fall on a step, or a large
// share of the values would all err one way.
double on_the_floor(double scale, const Ranges& ranges, int64_t channel) {
  const float floor = ranges.lowest[channel];
  const std::size_t neighbour = (channel + 1) % ranges.lowest.size();
  const double steps = std::floor(-floor / scale);
  return steps >= 2 && ranges.lowest[neighbour] == floor ? -floor / steps : scale;
}

}  // namespace

std::map<Site, Steps> choose_steps(const Scheme& scheme, const std::map<Site, Ranges>& ranges, int64_t samples) {
  std::map<Site, int> zeros;
  Scales tight, balanced;
  for (const std::vector<Site>& group : zero_point_groups(scheme)) {
    const int zero = best_zero(group, ranges);
    for (const Site& site : group) {
      zeros[site] = zero;
      tight[site] =
          tight_scales(ranges.at(site), zero, doubt_in_ranges(samples, scheme.carried.at(site).positions, zero));
    }
  }
  std::set<Site> read_depthwise;
  for (const WeightedLayer& layer : scheme.layers) {
    const std::vector<Source>& channels = scheme.carried.at(layer.input).channels;
    if (layer.is_depthwise()) {
      for (const Source& source : channels) read_depthwise.insert(source.site);
    } else {
      offer_balanced(channels, channel_weights(layer, channels.size()), tight, balanced);
    }
  }
  for (const Site& site : scheme.rounded_sites()) {
    if (balanced.contains(site) || read_depthwise.contains(site)) continue;
    offer_balanced(scheme.carried.at(site).channels, std::vector<double>(tight.at(site).size(), 1), tight, balanced);
  }

  std::map<Site, Steps> all;
  for (const auto& [site, tensor] : scheme.carried) {
    Steps& steps = all[site];
    for (const auto& [source, channel] : tensor.channels) {
      const bool is_balanced = balanced.contains(source) && std::isfinite(balanced.at(source)[channel]);
      const double scale = (is_balanced ? balanced : tight).at(source)[channel];
      steps.scales.push_back(static_cast<float>(on_the_floor(scale, ranges.at(source), channel)));
      if (const std::vector<float>& mean = ranges.at(source).mean; !mean.empty()) steps.means.push_back(mean[channel]);
      steps.dtype = zeros.at(source) == kSignedZero ? DType::Int8 : DType::UInt8;
      steps.zero_point = zeros.at(source) % kSignedZero == 0 ? 0 : zeros.at(source);
    }
    if (steps.means.size() != steps.scales.size()) steps.means.clear();
  }
  return all;
}

}  // namespace octavo::quantize
