#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

namespace nb = nanobind;

namespace octavo::python {
namespace {

constexpr nb::dlpack::dtype kHalf = {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
// By DType.
constexpr std::array kTypes = {nb::dtype<float>(),   nb::dtype<double>(),  nb::dtype<int8_t>(), nb::dtype<uint8_t>(),
                               nb::dtype<int32_t>(), nb::dtype<int64_t>(), nb::dtype<bool>(),   kHalf,
                               nb::dtype<int16_t>(), nb::dtype<uint16_t>()};

template <class Array>
Tensor to_tensor(const std::string& name, nb::handle object, bool may_copy) {
  const std::string subject = name.empty() ? "the array" : "'" + name + "'";
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(object, *array, may_copy))
    throw Error(subject + " must be a dense" + (may_copy ? "" : ", writable") + " array of numbers");
  const auto* const type = std::ranges::find(kTypes, array->dtype());
  if (type == kTypes.end()) throw Error(subject + " has a type that is not supported; convert it to the model's");
  const bool on_gpu = array->device_type() == nb::device::cuda::value;
  if (!on_gpu && array->device_type() != nb::device::cpu::value &&
      array->device_type() != nb::device::cuda_host::value) {
    throw Error(subject + " is neither on the CPU nor on an NVIDIA GPU; move it");
  }
  return {static_cast<DType>(type - kTypes.begin()), Shape(array->shape_ptr(), array->shape_ptr() + array->ndim()),
          const_cast<void*>(static_cast<const void*>(array->data())),
          on_gpu ? Device::cuda(array->device_id()) : Device::cpu(), array};
}

template <class Array>
nb::object wrap(const Tensor& tensor) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return Array(tensor.data(), shape.size(), shape.data(), owner, nullptr,
               kTypes.at(static_cast<std::size_t>(tensor.dtype())),
               tensor.device().is_cuda() ? nb::device::cuda::value : nb::device::cpu::value, tensor.device().index)
      .cast();
}

}  // namespace

Tensors to_tensors(nb::handle arrays, bool writable) {
  Tensors tensors;
  for (const auto [key, value] : nb::cast<nb::dict>(arrays)) {
    const std::string name = nb::str(key).c_str();
    tensors[name] = writable ? to_tensor<nb::ndarray<nb::c_contig>>(name, value, false)
                             : to_tensor<nb::ndarray<nb::ro, nb::c_contig>>(name, value, true);
  }
  return tensors;
}

nb::object to_array(const Tensor& tensor) {
  return tensor.device().is_cuda() ? wrap<nb::ndarray<nb::array_api>>(tensor) : wrap<nb::ndarray<nb::numpy>>(tensor);
}

}  // namespace octavo::python
