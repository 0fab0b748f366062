#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/error.h"

namespace octavo {

enum class DType : std::uint8_t { Float32, Float64, Int8, UInt8, Int32, Int64, Bool, Float16, Int16, UInt16 };

/// NumPy's name for the type.
OCTAVO_API std::string_view name_of(DType dtype);
/// Bytes per element.
OCTAVO_API int size_of(DType dtype);

struct OCTAVO_API Device {
  enum class Kind : std::uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int index = 0;

  static Device cpu() { return {}; }
  static Device cuda(int index = 0) { return {Kind::Cuda, index}; }
  /// Reads "cpu", "cuda" or "cuda:N".
  static Device parse(std::string_view text);

  bool is_cuda() const { return kind == Kind::Cuda; }
  std::string name() const;
  bool operator==(const Device&) const = default;
};

using Shape = std::vector<std::int64_t>;

/// A dense row-major array. Copies share the elements.
class OCTAVO_API Tensor {
 public:
  Tensor() = default;
  /// Allocates host memory and leaves it unset.
  Tensor(DType dtype, Shape shape);
  /// Views the caller's memory. `owner`, if given, is kept for as long as the view.
  Tensor(DType dtype, Shape shape, void* data, Device device = {}, std::shared_ptr<void> owner = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Device device() const { return device_; }
  std::int64_t elements() const { return elements_; }
  std::size_t bytes() const { return static_cast<std::size_t>(elements_) * size_of(dtype_); }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;

 private:
  DType dtype_ = DType::Float32;
  Shape shape_ = {0};
  std::int64_t elements_ = 0;
  void* data_ = nullptr;
  Device device_;
  std::shared_ptr<void> owner_;
};

/// Tensors by input or output name. A model with one input also takes it under the empty name.
using Tensors = std::map<std::string, Tensor>;
using Shapes = std::map<std::string, Shape>;

/// What a model declares about an input or output.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;            ///< -1 where the size is dynamic
  bool any_rank = false;  ///< the model declares no shape at all
};

}  // namespace octavo
