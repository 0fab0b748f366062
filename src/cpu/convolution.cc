// Convolution as a GEMM whose rows are pointers into an NHWC image. Only padding and widening make a copy.
#include <numeric>

#include "cpu/operation.h"

namespace octavo::cpu {
namespace {

constexpr int kTaskRows = 16 * kTileRows, kTaskColumns = 64;
// The weights of one pass over the depth stay in the first-level cache for all rows of a task.
constexpr int kPassWeightBytes = 24 * 1024;
constexpr int64_t kStagingBytes = 4 << 20;
constexpr int64_t kCachedWeightBytes = 256 << 10;

// The GEMM reads unsigned integers, so signed ones are shifted by 128.
int flip_of(const plan::Convolution& conv) { return conv.pixels.dtype == DType::Int8 ? 128 : 0; }

template <class Packed, class Weight>
void pack(const plan::Convolution& conv, PackedFilters& filters) {
  constexpr int kPerStep = 4 / sizeof(Packed);
  const int64_t panel_width = filters.panel_width;
  const int channels = conv.is_depthwise ? 1 : conv.channels(), taps = conv.taps(0) * conv.taps(1);
  for (int64_t filter = 0; filter < conv.filters(); ++filter) {
    const int64_t first = filter / panel_width * panel_width, width = std::min(panel_width, filters.columns - first);
    Packed* column = filters.panels.data<Packed>() + (first * filters.steps + filter - first) * kPerStep;
    const Weight* weights = conv.weights.data<Weight>() + filter * taps * conv.channels() +
                            (conv.is_depthwise ? filter % conv.channels() : 0);
    int sum = 0;
    for (int tap = 0; tap < taps;
         ++tap, weights += conv.channels(), column += filters.steps_per_tap * width * kPerStep) {
      for (int channel = 0; channel < channels; ++channel) {
        column[channel / kPerStep * width * kPerStep + channel % kPerStep] =
            weights[channel];  // NOLINT(bugprone-signed-char-misuse)
        if constexpr (std::is_integral_v<Weight>) sum += weights[channel];
      }
    }
    filters.initial.data<int>()[filter] = -sum * (conv.zero_point + flip_of(conv));
  }
}

class Convolution final : public Operation {
 public:
  Convolution(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding,
              const PackedFilters& filters)
      : kernels_(kernels),
        conv_(*step.conv),
        filters_(filters),
        batch_(binding(conv_.batch)),
        offset_(binding(conv_.pixels.offset)),
        size_{binding(conv_.size[0]), binding(conv_.size[1])},
        outputs_{binding(conv_.outputs[0]), binding(conv_.outputs[1])},
        stages_(conv_.is_padded() || flip_of(conv_) != 0 || filters.gemm.input_bytes != size_of(conv_.pixels.dtype)),
        pixel_bytes_(stages_ ? round_up(int64_t{conv_.all_channels()} * filters.gemm.input_bytes, 4)
                             : conv_.pitch * size_of(conv_.pixels.dtype)),
        row_bytes_(pixel_bytes_ * (size_[1] + conv_.pad_before[1] + conv_.pad_after[1])),
        image_bytes_(row_bytes_ * (size_[0] + conv_.pad_before[0] + conv_.pad_after[0])),
        images_at_once_(stages_ ? std::clamp<int64_t>(kStagingBytes / image_bytes_, 1, batch_) : batch_),
        sums_pitch_(static_cast<int>(std::min<int64_t>(round_up(conv_.filters(), kLaneUnit), kTaskColumns))),
        task_rows_(kTaskRows * (kTaskColumns / sums_pitch_)),
        sums_(workspace_.take(int64_t{kTaskRows} * kTaskColumns * 4)),
        epilogue_(kernels, step, step.body, binding, {task_rows_ / 3, sums_pitch_}, workspace_) {
    plan_passes();
  }

  std::string_view kernel_name() const override {
    if (conv_.is_depthwise) return conv_.is_integer() ? "depthwise int8" : "depthwise fp32";
    return conv_.is_integer() ? "gemm int8" : "gemm fp32";
  }
  int64_t workspace_bytes() const override { return workspace_.size(); }
  int64_t staging_bytes() const override { return stages_ ? images_at_once_ * image_bytes_ : 0; }

  void run(const RunState& state) const override {
    const int64_t element_bytes = size_of(conv_.pixels.dtype), pixels = outputs_[0] * outputs_[1];
    const int64_t column_blocks = ceil_div(conv_.filters(), kTaskColumns);
    for (int64_t first = 0; first < batch_; first += images_at_once_) {
      const int64_t images = std::min(images_at_once_, batch_ - first);
      const char* input =
          state.buffers[conv_.pixels.buffer] + (offset_ + first * size_[0] * size_[1] * conv_.pitch) * element_bytes;
      if (stages_) stage(state, input, images);

      // Whichever of image and weights is smaller is read again and again.
      const int64_t rows = images * pixels, row_blocks = ceil_div(rows, task_rows_);
      const int64_t block_rows = round_up(ceil_div(rows, row_blocks), kTileRows);
      const bool rows_inner =
          std::cmp_greater(filters_.panels.bytes(), std::max(kCachedWeightBytes, images * image_bytes_));
      state.pool.for_each(row_blocks * column_blocks, [&](int64_t task, int worker) {
        const int64_t row = (rows_inner ? task % row_blocks : task / column_blocks) * block_rows;
        const int column = static_cast<int>(rows_inner ? task / row_blocks : task % column_blocks) * kTaskColumns;
        const int count = static_cast<int>(std::min(block_rows, rows - row));
        if (count <= 0) return;
        const Cursor at{state.buffers, state.workspaces[worker].data<char>(), column,
                        std::min(kTaskColumns, conv_.filters() - column)};
        multiply(stages_ ? state.staging : input, row, count, at);
        epilogue_.begin(at);
        epilogue_.store(at, first * pixels + row, count, {at.workspace + sums_, sums_pitch_});
      });
    }
  }

 private:
  struct Pass {
    int64_t first_step = 0;
    std::vector<Segment> segments;
  };

  void plan_passes() {
    const int most_steps = kPassWeightBytes / (4 * filters_.panel_width);
    const int64_t steps_per_pass = ceil_div(filters_.steps, ceil_div(filters_.steps, most_steps));
    for (int64_t step = 0; step < filters_.steps; ++step) {
      const int64_t tap = step / filters_.steps_per_tap;
      const int offset = static_cast<int>(
          element_count({tap / conv_.taps(1) * conv_.dilation[0] * row_bytes_ +
                         tap % conv_.taps(1) * conv_.dilation[1] * pixel_bytes_ + step % filters_.steps_per_tap * 4}));
      if (step % steps_per_pass == 0) passes_.push_back({step, {}});
      std::vector<Segment>& segments = passes_.back().segments;
      if (segments.empty() || conv_.is_depthwise || segments.back().offset + 4 * segments.back().steps != offset)
        segments.push_back({offset, 0});
      ++segments.back().steps;
    }
  }

  void fill_with_padding(char* to, int64_t bytes) const {
    const int value = conv_.zero_point + flip_of(conv_);
    if (filters_.gemm.input_bytes == 2) {
      std::fill_n(reinterpret_cast<std::int16_t*>(to), bytes / 2, static_cast<std::int16_t>(value));
    } else {
      std::memset(to, value, bytes);
    }
  }

  void stage(const RunState& state, const char* input, int64_t images) const {
    const int64_t height = image_bytes_ / row_bytes_, source_pixel_bytes = conv_.pitch * size_of(conv_.pixels.dtype);
    const int64_t left = conv_.pad_before[1] * pixel_bytes_, right = conv_.pad_after[1] * pixel_bytes_;
    const int64_t task_rows = ceil_div(32768, row_bytes_);
    state.pool.for_each(ceil_div(images * height, task_rows), [&](int64_t task, int) {
      for (int64_t row = task * task_rows; row < std::min((task + 1) * task_rows, images * height); ++row) {
        char* to = state.staging + row * row_bytes_;
        const int64_t y = row % height - conv_.pad_before[0];
        if (y < 0 || y >= size_[0]) {
          fill_with_padding(to, row_bytes_);
          continue;
        }
        fill_with_padding(to, left);
        fill_with_padding(to + row_bytes_ - right, right);
        const char* from = input + (row / height * size_[0] + y) * size_[1] * source_pixel_bytes;
        if (conv_.is_integer()) {
          kernels_.stage(to + left, static_cast<int>(pixel_bytes_), reinterpret_cast<const std::uint8_t*>(from),
                         static_cast<int>(source_pixel_bytes), static_cast<int>(size_[1]), conv_.all_channels(),
                         flip_of(conv_));
        } else if (pixel_bytes_ == source_pixel_bytes) {
          std::memcpy(to + left, from, size_[1] * pixel_bytes_);
        } else {
          for (int64_t x = 0; x < size_[1]; ++x)
            std::memcpy(to + left + x * pixel_bytes_, from + x * source_pixel_bytes, pixel_bytes_);
        }
      }
    });
  }

  void multiply(const char* images, int64_t first_row, int count, const Cursor& at) const {
    std::array<const char*, kTaskRows * kTaskColumns / kLaneUnit> rows;
    for (int64_t i = 0, line = first_row / outputs_[1], x = first_row % outputs_[1]; i < count; ++line, x = 0) {
      const char* start =
          images + line / outputs_[0] * image_bytes_ + line % outputs_[0] * conv_.stride[0] * row_bytes_;
      for (; x < outputs_[1] && i < count; ++x) rows[i++] = start + x * conv_.stride[1] * pixel_bytes_;
    }
    std::fill(rows.begin() + count, rows.begin() + round_up(count, kTileRows), rows[0]);

    const Gemm& gemm = filters_.gemm;
    const int panel_width = filters_.panel_width;
    for (const Pass& pass : passes_) {
      for (int column = 0; column < at.lanes; column += panel_width) {
        const int64_t first = at.first_lane + column, width = std::min<int64_t>(panel_width, filters_.columns - first);
        const char* weights = filters_.panels.data<char>() + (first * filters_.steps + pass.first_step * width) * 4;
        const int group_offset = static_cast<int>(
            conv_.is_depthwise ? first * gemm.input_bytes : first / conv_.group_filters() * filters_.steps_per_tap * 4);
        int* sums = reinterpret_cast<int*>(at.workspace + sums_) + column;
        const bool starts = pass.first_step == 0;
        (conv_.is_depthwise ? gemm.depthwise_tile : gemm.tile)(
            {rows.data(), count, group_offset, pass.segments.data(), count_of(pass.segments), weights,
             starts ? filters_.initial.data<int>() + first : sums, starts ? 0 : sums_pitch_, sums, sums_pitch_},
            static_cast<int>(width / gemm.vector_columns));
      }
    }
  }

  const Kernels& kernels_;
  const plan::Convolution& conv_;
  const PackedFilters& filters_;
  int64_t batch_, offset_;
  std::array<int64_t, 2> size_, outputs_;
  bool stages_;
  int64_t pixel_bytes_, row_bytes_, image_bytes_;  // of the image that the GEMM reads
  int64_t images_at_once_;
  int sums_pitch_, task_rows_;  // a narrow layer has more rows to a task
  Workspace workspace_;
  int64_t sums_;
  BlockProgram epilogue_;
  std::vector<Pass> passes_;
};

}  // namespace

PackedFilters::PackedFilters(const Kernels& kernels, const plan::Convolution& conv)
    : gemm(conv.is_integer() ? kernels.int8 : kernels.fp32),
      panel_width(std::gcd(gemm.vector_columns * gemm.max_vectors,
                           conv.groups > 1 && !conv.is_depthwise ? conv.group_filters() : 0)),
      steps_per_tap(conv.is_depthwise ? 1 : static_cast<int>(ceil_div(int64_t{conv.channels()} * gemm.input_bytes, 4))),
      steps(int64_t{steps_per_tap} * conv.taps(0) * conv.taps(1)),
      columns(round_up(conv.filters(), gemm.vector_columns)),
      panels(zeros(DType::Int32, {columns, steps})),
      initial(zeros(DType::Int32, {columns})) {
  if (gemm.input_bytes == 1) pack<std::int8_t, std::int8_t>(conv, *this);
  if (gemm.input_bytes == 2) pack<std::int16_t, std::int8_t>(conv, *this);
  if (gemm.input_bytes == 4) pack<float, float>(conv, *this);
}

std::unique_ptr<Operation> make_convolution(const Kernels& kernels, const plan::Step& step,
                                            const plan::Binding& binding, const PackedFilters& filters) {
  return std::make_unique<Convolution>(kernels, step, binding, filters);
}

}  // namespace octavo::cpu
