#pragma once

#include <nanobind/nanobind.h>

namespace octavo::python {

/// Binds AddressContext: a context that takes bare addresses in the engine's order, which costs least per call.
void bind_address_context(nanobind::module_& module);

}  // namespace octavo::python
