#pragma once

/// The body's results for the first `count` of a few adjacent lanes.
template <int kLanes>
OCTAVO_DEVICE Lanes<Layer::Result, kLanes> evaluate_lanes(const Arguments& a, const Body<kLanes>& body, int first,
                                                          int count, const Layer::Sum* sums,
                                                          const float* constants = nullptr,
                                                          int constants_per_lane = 0) {
  using Result = Lanes<Layer::Result, kLanes>;
  Result result;
#pragma unroll
  for (int group = 0; group < kLanes / Result::kGroup; ++group) {
    typename Result::Value values[4] = {};
#pragma unroll
    for (int i = 0, j = group * 4; i < Result::kGroup; ++i, ++j) {
      if (j < count) values[i] = body.at(a, j, first + j, sums[j], constants + j * constants_per_lane);
    }
    result.set_group(group, values);
  }
  return result;
}

/// Evaluates and stores them. `count` may be out of range.
template <int kLanes>
OCTAVO_DEVICE void finish_lanes(const Arguments& a, int row, int first, int count, const Layer::Sum* sums,
                                const float* constants = nullptr, int constants_per_lane = 0) {
  if (count <= 0) return;
  Body<kLanes> body;
  body.begin(a, row, 0, first, count);
  body.store(a, first, count, evaluate_lanes(a, body, first, count, sums, constants, constants_per_lane));
}
