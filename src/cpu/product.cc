// A product of two computed tensors, on the convolutions' GEMM. A task packs the columns that it needs as it goes.
#include "cpu/operation.h"

namespace octavo::cpu {
namespace {

constexpr int kTaskRows = 3 * kRowUnit, kTaskColumns = 64, kPassDepth = 128;

constexpr std::array<float, kTaskColumns> kZeros = {};

// One factor as matrices. Those of the left have rows across, and those of the right columns.
struct Matrices {
  Matrices(const plan::Access& access, const plan::Step& step, int across_axis, const plan::Binding& binding)
      : buffer(access.buffer),
        offset(binding(access.offset)),
        strides(binding(access.strides)),
        across(across_axis < 0 ? 0 : strides[across_axis]),
        along_depth(strides[step.lane_axis() + 1]) {}

  float* first(const Buffers& buffers, const Shape& extents, int64_t matrix) const {
    float* address = reinterpret_cast<float*>(buffers[buffer]) + offset;
    for (int axis = count_of(extents) - 1; axis >= 0; matrix /= extents[axis--])
      address += matrix % extents[axis] * strides[axis];
    return address;
  }

  int buffer;
  int64_t offset;
  Shape strides;
  int64_t across, along_depth;
};

class Product final : public Operation {
 public:
  Product(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding)
      : kernels_(kernels),
        left_(step.factor(0), step, step.matrix_axis(), binding),
        right_(step.factor(1), step, step.lane_axis(), binding),
        extents_(binding(step.rows)),
        rows_(binding(step.matrix_rows())),
        columns_(binding(step.lanes)),
        depth_(binding(step.window[0])),
        sums_(workspace_.take(int64_t{kTaskRows} * kTaskColumns * 4)),
        panel_(workspace_.take(int64_t{kPassDepth} * kTaskColumns * 4)),
        packed_rows_(workspace_.take(int64_t{kTaskRows} * kPassDepth * 4)),
        epilogue_(kernels, step, step.body, binding, {16, kTaskColumns}, workspace_) {
    if (step.matrix_axis() >= 0) extents_.pop_back();
  }

  std::string_view kernel_name() const override { return "product"; }

  void run(const RunState& state) const override {
    const int64_t row_blocks = ceil_div(rows_, kTaskRows), column_blocks = ceil_div(columns_, kTaskColumns);
    state.pool.for_each(element_count(extents_) * row_blocks * column_blocks, [&](int64_t task, int worker) {
      const int64_t matrix = task / column_blocks / row_blocks, row = task / column_blocks % row_blocks * kTaskRows,
                    column = task % column_blocks * kTaskColumns;
      const Cursor at{state.buffers, state.workspaces[worker].data<char>(), static_cast<int>(column),
                      static_cast<int>(std::min<int64_t>(kTaskColumns, columns_ - column))};
      const int count = static_cast<int>(std::min<int64_t>(kTaskRows, rows_ - row));
      float* const left = left_.first(state.buffers, extents_, matrix) + row * left_.across;
      float* const right = right_.first(state.buffers, extents_, matrix) + column * right_.across;
      if (depth_ == 0) std::memset(at.workspace + sums_, 0, int64_t{count} * kTaskColumns * 4);
      for (int64_t done = 0; done < depth_; done += kPassDepth)
        add_pass(at, left + done * left_.along_depth, right + done * right_.along_depth, count,
                 static_cast<int>(std::min<int64_t>(kPassDepth, depth_ - done)), done == 0);
      epilogue_.begin(at);
      epilogue_.store(at, matrix * rows_ + row, count, {at.workspace + sums_, kTaskColumns});
    });
  }

 private:
  void pack(Rows to, float* from, int rows, int64_t row_stride, int lanes, int64_t lane_stride) const {
    std::array<int, kTaskRows> offsets;
    for (int row = 0; row < rows; ++row) offsets[row] = static_cast<int>(row * row_stride);
    kernels_.load(DType::Float32)(to, {from, offsets.data(), static_cast<int>(lane_stride), {}}, rows, lanes);
  }

  void add_pass(const Cursor& at, float* left, float* right, int count, int depth, bool starts) const {
    int64_t pitch = left_.across;
    if (left_.along_depth != 1) {
      pack({at.workspace + packed_rows_, kPassDepth}, left, count, left_.across, depth, left_.along_depth);
      left = reinterpret_cast<float*>(at.workspace + packed_rows_);
      pitch = kPassDepth;
    }
    std::array<const char*, kTaskRows> rows;
    for (int row = 0; row < round_up(count, kernels_.fp32.tile_rows); ++row)
      rows[row] = reinterpret_cast<char*>(left + std::min(row, count - 1) * pitch);

    const Gemm& gemm = kernels_.fp32;
    const Segment whole{0, depth};
    for (int column = 0, most = gemm.vector_columns * gemm.max_vectors; column < at.lanes; column += most) {
      const int width = std::min(most, at.lanes - column),
                vectors = static_cast<int>(ceil_div(width, gemm.vector_columns));
      char* const panel = at.workspace + panel_;
      // What an earlier step left in unused columns could be slow to multiply.
      if (width % gemm.vector_columns != 0) std::memset(panel, 0, int64_t{4} * depth * vectors * gemm.vector_columns);
      pack({panel, vectors * gemm.vector_columns}, right + column * right_.across, depth, right_.along_depth, width,
           right_.across);
      float* sums = reinterpret_cast<float*>(at.workspace + sums_) + column;
      gemm.tile({rows.data(), count, 0, &whole, 1, panel, starts ? kZeros.data() : sums, starts ? 0 : kTaskColumns,
                 sums, kTaskColumns, nullptr, 0},
                vectors);
    }
  }

  const Kernels& kernels_;
  Matrices left_, right_;
  Shape extents_;  // of the axes that count matrices
  int64_t rows_, columns_, depth_;
  int64_t sums_, panel_, packed_rows_;
  BlockProgram epilogue_;
};

}  // namespace

std::unique_ptr<Operation> make_product(const Kernels& kernels, const plan::Step& step, const plan::Binding& binding) {
  return std::make_unique<Product>(kernels, step, binding);
}

}  // namespace octavo::cpu
