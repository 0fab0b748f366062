// Between Python's arrays and Tensors, through DLPack and without copies.
#pragma once

#include <nanobind/nanobind.h>

#include "octavo/tensor.h"

namespace octavo::python {

/// Views each dense array of a dict. The tensors keep the arrays alive.
Tensors to_tensors(nanobind::handle arrays, bool writable = false);

/// A NumPy array for a host tensor, and otherwise an object with `__dlpack__`.
nanobind::object to_array(const Tensor& tensor);

}  // namespace octavo::python
