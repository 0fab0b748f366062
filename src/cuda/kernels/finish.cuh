#pragma once

/// Evaluates the body for the first `count` of a few adjacent lanes, and stores them. `count` may be out of range.
template <int kLanes>
OCTAVO_DEVICE void finish_lanes(const Arguments& a, int row, int first, int count, const Layer::Sum* sums,
                                const float* rows = nullptr) {
  if (count <= 0) return;
  Body<kLanes> body;
  body.begin(a, row, 0, first, count, rows);
  using Result = Lanes<Layer::Result, kLanes>;
  Result result;
#pragma unroll
  for (int group = 0; group < kLanes / Result::kGroup; ++group) {
    typename Result::Value values[4] = {};
#pragma unroll
    for (int i = 0, j = group * 4; i < Result::kGroup; ++i, ++j) {
      if (j < count) values[i] = body.at(a, j, first + j, sums[j], nullptr);
    }
    result.set_group(group, values);
  }
  body.store(a, first, count, result);
}
