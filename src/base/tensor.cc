#include "base/tensor.h"

#include "base/system.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <new>

namespace octavo {
namespace {

constexpr std::align_val_t kAlignment{64};
// Vector kernels may read a whole register past the last element.
constexpr std::size_t kSlackBytes = 64;

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"float32", "float64", "int8",    "uint8", "int32",
                                 "int64",   "bool",    "float16", "int16", "uint16"};
  return kNames.at(static_cast<std::size_t>(dtype));
}

int size_of(DType dtype) {
  return visit(dtype, [](auto value) { return static_cast<int>(sizeof value); });
}

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    int index = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kPrefix.size(), end, index).ptr == end && index >= 0) return cuda(index);
  }
  fail("'{}' is not a device; use cpu, cuda or cuda:N", text);
}

std::string Device::name() const { return is_cuda() ? fmt::format("cuda:{}", index) : "cpu"; }

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = ::operator new(bytes() + kSlackBytes, kAlignment);
  prefer_huge_pages(data_, bytes());
  owner_.reset(data_, [](void* data) { ::operator delete(data, kAlignment); });
}

Tensor::Tensor(DType dtype, Shape shape, void* data, Device device, std::shared_ptr<void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      elements_(element_count(shape_)),
      data_(data),
      device_(device),
      owner_(std::move(owner)) {}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != elements_) fail("cannot reshape {} to {}", format_shape(shape_), format_shape(shape));
  return {dtype_, std::move(shape), data_, device_, owner_};
}

int64_t element_count(const Shape& shape) {
  if (count_of(shape) > kMaxRank)
    fail("a tensor of {} axes is past the limit of {}; merge some of them", shape.size(), kMaxRank);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape [{}] has a negative size", fmt::join(shape, ","));
    count *= std::min(size, kMaxElements + 1);
    if (std::max(size, count) > kMaxElements) {
      fail("a tensor of shape {} is past the limit of 2^31 elements; use a smaller batch or size", format_shape(shape));
    }
  }
  return count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = count_of(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string format_shape(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return fmt::format("[{}]", fmt::join(sizes, ","));
}

bool next_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  return visit(tensor.dtype(), [&]<class T>(T) { return make_tensor(dtype, tensor.shape(), elements_of<T>(tensor)); });
}

Tensor tensor_from_bytes(DType dtype, Shape shape, std::string_view bytes) {
  const int64_t needed = element_count(shape) * size_of(dtype);
  if (std::ssize(bytes) != needed) {
    fail("{} {} needs {} bytes of data, but there are {}", name_of(dtype), format_shape(shape), needed, bytes.size());
  }
  Tensor tensor(dtype, std::move(shape));
  bytes.copy(tensor.data<char>(), bytes.size());
  return tensor;
}

std::string_view bytes_of(const Tensor& tensor) { return {tensor.data<char>(), tensor.bytes()}; }

Tensor zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

std::pair<double, double> extremes_of(const Tensor& tensor) {
  return visit(tensor.dtype(), [&]<class T>(T) -> std::pair<double, double> {
    const T* values = tensor.data<T>();
    auto lowest = tensor.elements() > 0 ? +values[0] : 0, highest = lowest;
    int64_t not_numbers = 0;
#pragma omp simd reduction(min : lowest) reduction(max : highest) reduction(+ : not_numbers)
    for (int64_t i = 0; i < tensor.elements(); ++i) {
      lowest = values[i] < lowest ? +values[i] : lowest;
      highest = values[i] > highest ? +values[i] : highest;
      not_numbers += values[i] != values[i] ? 1 : 0;
    }
    if (not_numbers > 0) return {NAN, NAN};
    return {static_cast<double>(lowest) + 0.0, static_cast<double>(highest) + 0.0};  // without negative zeros
  });
}

Tensor transposed(const Tensor& tensor, const std::vector<int>& order) {
  const Shape source_strides = row_major_strides(tensor.shape());
  Shape shape, moving_sizes, moving_strides;
  for (const int axis : order) {
    shape.push_back(tensor.shape()[axis]);
    if (shape.back() == 1) continue;
    moving_sizes.push_back(shape.back());
    moving_strides.push_back(source_strides[axis]);
  }
  if (tensor.elements() == 0 || std::ranges::is_sorted(moving_strides, std::greater{})) return tensor.reshaped(shape);

  const int64_t length = moving_sizes.back(), step = moving_strides.back();
  moving_sizes.pop_back();
  Tensor result(tensor.dtype(), shape);
  visit(tensor.dtype(), [&]<class T>(T) {
    T* to = result.data<T>();
    Shape index(moving_sizes.size());
    do {
      const T* from = tensor.data<T>();
      for (int axis = 0; axis < count_of(index); ++axis) from += index[axis] * moving_strides[axis];
      for (int64_t i = 0; i < length; ++i) *to++ = from[i * step];
    } while (next_index(index, moving_sizes));
  });
  return result;
}

}  // namespace octavo
