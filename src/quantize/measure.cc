#include "quantize/measure.h"

#include <cmath>

namespace octavo::quantize {
namespace {

// Larger values are masks, which only need to stay masks.
constexpr float kMask = 1e18F;
// Stands for infinity, which JSON lacks.
constexpr double kRuined = 1e3;
constexpr int64_t kMostChannels = 1 << 14;
// Channels are of another scale if nothing lies between them and those this many times louder.
constexpr float kGap = 8;
// Fewer values than this do not show a scale.
constexpr double kFewestValues = 8;
// Scores that never leave 0 are judged against one of this size in each run.
constexpr double kTellingScore = 0.1;
// A detector's many unlikely candidates shift this much more than its answers do.
constexpr double kSlackOfUnlikelyScores = 3;

Tensor sorted(const Tensor& tensor, int64_t size) {
  std::vector<float> values = to_vector<float>(tensor);
  std::ranges::sort(values, [](float a, float b) { return std::strong_order(a, b) > 0; });
  values.resize(size);
  return make_tensor(DType::Float32, {size}, values);
}

}  // namespace

void ErrorMeter::Sums::add(float exact, float actual) {
  if (!(std::abs(exact) < kMask)) {
    if (std::abs(actual) < kMask) noise = INFINITY;
    return;
  }
  const double value = exact, difference = actual - value, weight = std::max(value * value, double{actual} * actual);
  merge({1, exact == 0 ? 1.0 : 0.0, value, value * value, difference * difference, weight,
         weight * std::abs(difference), exact, exact});
}

void ErrorMeter::Sums::merge(const Sums& other) {
  count += other.count;
  zeros += other.zeros;
  sum += other.sum;
  squares += other.squares;
  noise += other.noise;
  weights += other.weights;
  weighted_change += other.weighted_change;
  lowest = std::min(lowest, other.lowest);
  highest = std::max(highest, other.highest);
}

void ErrorMeter::add(const Tensor& exact, const Tensor& actual) {
  if (exact.shape() != actual.shape()) return add_sorted(exact, actual);
  const Shape& shape = exact.shape();
  if (runs_++ == 0) {
    for (int axis = 1; axis < count_of(shape); ++axis) {
      if ((axis == 1 || axis == count_of(shape) - 1) && shape[axis] > 1 && shape[axis] <= kMostChannels)
        axes_.push_back({axis, std::vector<Sums>(shape[axis])});
    }
    std::ranges::stable_sort(axes_, {}, [](const Axis& axis) { return axis.channels.size(); });
  }
  const std::vector<float> theirs = to_vector<float>(exact), ours = to_vector<float>(actual);
  for (std::size_t i = 0; i < theirs.size(); ++i) whole_.add(theirs[i], ours[i]);
  for (auto& [axis, channels] : axes_) {
    if (axis >= count_of(shape) || shape[axis] != std::ssize(channels)) channels.clear();
    if (channels.empty()) continue;
    const int64_t stride = row_major_strides(shape)[axis];
    for (std::size_t i = 0; i < theirs.size();) {
      for (Sums& sums : channels) {
        for (const std::size_t end = i + stride; i < end; ++i) sums.add(theirs[i], ours[i]);
      }
    }
  }
}

void ErrorMeter::add_sorted(const Tensor& exact, const Tensor& actual) {
  const int64_t size = std::max(exact.elements(), actual.elements());
  add(sorted(exact, size), sorted(actual, size));
}

bool ErrorMeter::are_probabilities(const Sums& sums) const {
  return squashing_ != Squashing::None && sums.lowest == 0 && sums.highest <= 1;
}

double ErrorMeter::error_of(const Sums& sums) const {
  if (sums.noise == 0) return 0;
  const double of_mean = sums.sum * sums.sum / sums.count;
  const double spread = std::max(sums.squares - of_mean, of_mean / 100);
  double error = std::sqrt(sums.noise / spread);
  if (squashing_ == Squashing::Sigmoid && are_probabilities(sums)) {
    const double least = static_cast<double>(runs_) * kTellingScore * kTellingScore;
    error = std::max(sums.weighted_change / sums.weights,
                     std::sqrt(sums.noise / std::max(spread, least)) / kSlackOfUnlikelyScores);
  }
  return error < kRuined ? error : kRuined;
}

std::vector<ErrorMeter::Part> ErrorMeter::parts_along(const Axis& axis) const {
  const std::vector<Sums>& channels = axis.channels;
  // By falling scale, with all probabilities as one scale at the end.
  const auto scale_of = [&](int channel) {
    return are_probabilities(channels[channel]) ? -1 : channels[channel].peak();
  };
  std::vector<int> order = first_axes(count_of(channels));
  std::ranges::stable_sort(order, std::greater{}, scale_of);

  std::vector<Part> parts;
  std::vector<Sums> sums;
  for (std::size_t first = 0, end = 0; first < order.size(); first = end) {
    Sums group;
    const auto stays = [&](float last, float next) { return last < 0 || next * kGap >= last; };
    for (; end == first || (end < order.size() && stays(scale_of(order[end - 1]), scale_of(order[end]))); ++end)
      group.merge(channels[order[end]]);
    // A few channels that are mostly 0, or a very few that are faint, are idle features and no quantity of their own.
    const std::size_t one_in = order.size() / (end - first);
    const bool is_dormant = group.peak() == 0 || (2 * group.zeros > group.count && one_in > 10) ||
                            (!are_probabilities(group) && one_in > 50);
    if (parts.empty() || (!is_dormant && group.count >= kFewestValues && sums.back().count >= kFewestValues)) {
      parts.push_back({axis.number, {}});
      sums.emplace_back();
    }
    sums.back().merge(group);
    for (std::size_t i = first; i < end; ++i) parts.back().channels.push_back(order[i]);
    parts.back().error = error_of(sums.back());
  }
  for (Part& part : parts) std::ranges::sort(part.channels);
  return parts;
}

std::vector<ErrorMeter::Part> ErrorMeter::parts() const {
  for (const Axis& axis : axes_) {
    if (std::vector<Part> parts = parts_along(axis); parts.size() > 1) return parts;
  }
  return {{0, {}, error_of(whole_)}};
}

double ErrorMeter::error() const { return std::ranges::max(parts(), {}, &Part::error).error; }

}  // namespace octavo::quantize
