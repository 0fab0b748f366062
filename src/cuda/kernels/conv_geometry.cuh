// A convolution is a matrix product: rows are output pixels, columns are filters, and the depth runs over taps and
// channels. The printed source defines Arguments, Layer, Tile and Body.
// It has no include guard, since a pair of layers includes it once for each.

using Pixel = Layer::Pixel;

constexpr int kTaps = Layer::kTapsY * Layer::kTapsX;
constexpr int kColumnTiles = ceil_div(Layer::kFilters, Tile::kColumns);

/// The first input channel of the group that the block's columns lie in.
OCTAVO_DEVICE int group_channel() {
  if constexpr (Layer::kGroups == 1) return 0;
  return static_cast<int>(blockIdx.x % kColumnTiles * Tile::kColumns / Layer::kGroupFilters) * Layer::kChannels;
}

/// The top left corner of a row's window in the input.
struct Window {
  int image, y, x;
  int offset;

  OCTAVO_DEVICE static Window of_row(const Arguments& a, int row) {
    return in_lines(a, least(row, Layer::rows(a) - 1), Layer::output_width(a));
  }

  OCTAVO_DEVICE static Window in_lines(const Arguments& a, int row, const Divisor& line) {
    if constexpr (Layer::kIsPointwise) return {0, 0, 0, row * Layer::kPitch + group_channel()};
    const int x = line.split(row) * Layer::kStrideX - Layer::kPadX;
    const int y = Layer::output_height(a).split(row) * Layer::kStrideY - Layer::kPadY;
    return {row, y, x, ((row * Layer::height(a) + y) * Layer::width(a) + x) * Layer::kPitch + group_channel()};
  }

  OCTAVO_DEVICE bool has(const Arguments& a, int tap, int channel) const {
    if (Layer::kGroups * Layer::kChannels != Layer::kAllChannels && group_channel() + channel >= Layer::kAllChannels)
      return false;
    const u32 down = y + tap / Layer::kTapsX * Layer::kDilationY, across = x + tap % Layer::kTapsX * Layer::kDilationX;
    return !Layer::kIsPadded ||
           (down < static_cast<u32>(Layer::height(a)) && across < static_cast<u32>(Layer::width(a)));
  }

  OCTAVO_DEVICE const Pixel* at(const Arguments& a, int tap, int channel) const {
    const int pixels =
        tap / Layer::kTapsX * Layer::kDilationY * Layer::width(a) + tap % Layer::kTapsX * Layer::kDilationX;
    return Layer::pixels(a) + (offset + pixels * Layer::kPitch + channel);
  }
};

/// How many of the `kLanes` filters from `first` on exist; it may be negative.
template <int kLanes>
OCTAVO_DEVICE int filters_from(int first) {
  if constexpr (Layer::kFilters % Tile::kColumns == 0) return kLanes;
  if constexpr (Layer::kFilters % kLanes == 0) return first < Layer::kFilters ? kLanes : 0;
  return Layer::kFilters - first;
}

OCTAVO_DEVICE int existing_filter(int filter) {
  return Layer::kFilters % Tile::kColumns == 0 ? filter : least(filter, Layer::kFilters - 1);
}
