#include "quantize/statistics.h"

#include <bit>
#include <cmath>

namespace octavo {
namespace quantize {
namespace {

using tally::kBins;
using Kind = RangeMethod::Kind;

constexpr std::array<std::string_view, 5> kMethodNames = {"auto", "minmax", "entropy", "percentile", "mse"};
// No method clips more than the top four octaves.
constexpr int kCandidates = 64;
// Clipping errs always one way, and on the values that mean most.
constexpr double kClippingWeight = 16;

// One channel's counts. A threshold is the top of a bin.
class Histogram {
 public:
  Histogram(tally::Extremes extremes, const tally::Count* counts) : first_key_(tally::first_key(extremes)) {
    for (int bin = 1; bin < kBins; ++bin) up_to_[bin] = up_to_[bin - 1] + static_cast<double>(counts[bin]);
  }

  double top_of(int bin) const {
    return std::bit_cast<float>(static_cast<unsigned>(first_key_ + bin + 1) << tally::kKeyShift);
  }
  double total() const { return up_to_.back(); }

  int percentile_bin(double percent) const {
    return static_cast<int>(std::lower_bound(up_to_.begin() + 1, up_to_.end() - 1, total() * percent / 100) -
                            up_to_.begin());
  }

  // Rounding error below the threshold, plus clipping error above it.
  int least_squares_bin(int steps, double clipping_weight) const {
    double clipped = 0, sum = 0, squares = 0;
    return best_bin([&](int bin) {
      const double top = top_of(bin), step = top / steps, centre = (top_of(bin - 1) + top) / 2;
      const double error =
          up_to_[bin] * step * step / 12 + clipping_weight * (squares - 2 * top * sum + top * top * clipped);
      clipped += count(bin);
      sum += count(bin) * centre;
      squares += count(bin) * centre * centre;
      return error;
    });
  }

  // The divergence between the values with their outliers moved to the threshold, and the rest spread evenly over each
  // step. Only the lowest steps are wider than a bin, so only there does rounding lose anything.
  int least_entropy_bin(int steps) const {
    std::array<double, kBins> information{};  // up to each bin: count * log(density)
    for (int bin = 1; bin < kBins; ++bin) information[bin] = information[bin - 1] + spread_information(bin - 1, bin);
    constexpr int kPerOctave = 16;
    std::array<int, kPerOctave> bins_below{};  // from the threshold down to the top of each low step
    for (int step = 0; step < kPerOctave; ++step)
      bins_below[step] = static_cast<int>(std::lround(kPerOctave * std::log2(steps / (step + 1.0))));
    return best_bin([&](int bin) -> double {
      if (count(bin) == 0) return INFINITY;
      const double at_threshold = total() - up_to_[bin - 1];
      double loss = at_threshold * std::log(at_threshold / count(bin)) + total() * std::log(up_to_[bin] / total());
      int low = 0;
      for (const int below : bins_below) {
        loss += information[bin - below] - information[low] - spread_information(low, bin - below);
        low = bin - below;
      }
      return loss;
    });
  }

 private:
  double count(int bin) const { return up_to_[bin] - up_to_[bin - 1]; }

  // Of the bins (low, high] taken as one.
  double spread_information(int low, int high) const {
    const double values = up_to_[high] - up_to_[low];
    return values > 0 ? values * std::log(values / (top_of(high) - top_of(low))) : 0;
  }

  // Asks from the top bin down.
  template <class Cost>
  static int best_bin(const Cost& cost_of) {
    std::pair<double, int> best = {INFINITY, kBins - 1};
    for (int bin = kBins - 1; bin >= kBins - kCandidates; --bin) {
      if (const double cost = cost_of(bin); cost < best.first) best = {cost, bin};
    }
    return best.second;
  }

  int first_key_;
  std::array<double, kBins> up_to_{};
};

double threshold(tally::Extremes extremes, const tally::Count* counts, const RangeMethod& method) {
  const Histogram histogram(extremes, counts);
  if (histogram.total() == 0) return INFINITY;
  const int steps = extremes.below == 0 ? 255 : 127;
  if (method.kind == Kind::Percentile) return histogram.top_of(histogram.percentile_bin(method.percentile));
  return histogram.top_of(method.kind == Kind::Entropy
                              ? histogram.least_entropy_bin(steps)
                              : histogram.least_squares_bin(steps, method.kind == Kind::Auto ? kClippingWeight : 1));
}

}  // namespace

void Statistics::merge(Statistics other, tally::Count copies) {
  if (!extremes.empty() && extremes.size() != other.extremes.size())
    fail("its number of channels differs between samples; calibrate on samples of one size");
  extremes.resize(other.extremes.size());
  counts.resize(other.counts.size());
  for (std::size_t channel = 0; channel < extremes.size(); ++channel) {
    const auto counts_in = [&](Statistics& statistics) {
      return counts.empty() ? nullptr : &statistics.counts[channel * kBins];
    };
    tally::widen(extremes[channel], other.extremes[channel], counts_in(*this));
    tally::widen(other.extremes[channel], extremes[channel], counts_in(other));
  }
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i] / copies;
}

Ranges choose_ranges(const Statistics& statistics, const RangeMethod& method) {
  Ranges ranges;
  for (std::size_t channel = 0; channel < statistics.extremes.size(); ++channel) {
    const tally::Extremes extremes = statistics.extremes[channel];
    const auto limit = static_cast<float>(
        method.kind == Kind::MinMax ? INFINITY : threshold(extremes, &statistics.counts[channel * kBins], method));
    ranges.lowest.push_back(0 - std::min(std::bit_cast<float>(extremes.below), limit));
    ranges.highest.push_back(std::min(std::bit_cast<float>(extremes.above), limit));
  }
  return ranges;
}

std::string describe(const RangeMethod& method) {
  const std::string_view name = kMethodNames.at(static_cast<std::size_t>(method.kind));
  return method.kind == Kind::Percentile ? fmt::format("{} {}", name, method.percentile) : std::string(name);
}

}  // namespace quantize

RangeMethod RangeMethod::named(std::string_view name, std::optional<double> percentile) {
  const auto* const found = std::ranges::find(quantize::kMethodNames, name);
  if (found == quantize::kMethodNames.end())
    fail("'{}' is not a range method; use {}", name, fmt::join(quantize::kMethodNames, ", "));
  RangeMethod method{static_cast<Kind>(found - quantize::kMethodNames.begin())};
  if (percentile && method.kind != Kind::Percentile) fail("a percentile needs the method 'percentile'");
  method.percentile = percentile.value_or(method.percentile);
  return method;
}

}  // namespace octavo
