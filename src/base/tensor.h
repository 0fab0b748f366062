// What the library needs of tensors beyond the public class.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "octavo/tensor.h"

namespace octavo {

constexpr bool is_float(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float64 || dtype == DType::Float16;
}
constexpr bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }

/// Calls `visitor` with a value of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Float16: return visitor(Half{});
    case DType::Int16: return visitor(std::int16_t{});
    case DType::UInt16: return visitor(std::uint16_t{});
    case DType::Int8: return visitor(std::int8_t{});
    case DType::Int32: return visitor(std::int32_t{});
    case DType::Int64: return visitor(int64_t{});
    default: return visitor(std::uint8_t{});
  }
}

/// Refuses negative sizes, and shapes past the limits.
int64_t element_count(const Shape& shape);
Shape row_major_strides(const Shape& shape);
/// "[1,3,?,?]"
std::string format_shape(const Shape& shape);

/// Steps `index` to the next position in row-major order; false once it wraps around.
bool next_index(std::span<int64_t> index, std::span<const int64_t> shape);

template <class T>
std::span<T> elements_of(const Tensor& tensor) {
  return {tensor.data<T>(), static_cast<std::size_t>(tensor.elements())};
}

/// The elements, each converted to T.
template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  return visit(tensor.dtype(), [&]<class Stored>(Stored) {
    const auto stored = elements_of<Stored>(tensor);
    return std::vector<T>(stored.begin(), stored.end());
  });
}

/// A tensor of `values`, each converted to `dtype`.
template <class Values>
Tensor make_tensor(DType dtype, Shape shape, const Values& values) {
  if (std::ssize(values) != element_count(shape)) {
    fail("{} values do not fill the shape {}", values.size(), format_shape(shape));
  }
  Tensor tensor(dtype, std::move(shape));
  visit(dtype, [&]<class Stored>(Stored) {
    std::transform(values.begin(), values.end(), tensor.data<Stored>(), [](auto v) { return static_cast<Stored>(v); });
  });
  return tensor;
}

/// A copy with each element converted to `dtype`, as C++ converts it.
Tensor converted(const Tensor& tensor, DType dtype);

/// A tensor with a copy of `bytes`, which must fill it.
Tensor tensor_from_bytes(DType dtype, Shape shape, std::string_view bytes);
std::string_view bytes_of(const Tensor& tensor);
Tensor zeros(DType dtype, Shape shape);

/// The least and greatest element: both NaN if any is, and both 0 if there is none.
std::pair<double, double> extremes_of(const Tensor& tensor);

/// Axis i of the result is axis order[i] of `tensor`.
Tensor transposed(const Tensor& tensor, const std::vector<int>& order);

}  // namespace octavo
