#include "address_context.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "octavo/octavo.h"

namespace nb = nanobind;

namespace octavo::python {
namespace {

using Addresses = std::vector<std::uintptr_t>;
using ShapeList = std::vector<Shape>;

class AddressContext {
 public:
  explicit AddressContext(const Engine& engine) : engine_(engine), context_(engine.context()) {}

  /// Nothing if only a run can tell. That run also reports what is wrong with the shapes, if anything.
  std::optional<ShapeList> output_shapes(const ShapeList& shapes) {
    Shapes named;
    for (std::size_t i = 0; i < shapes.size(); ++i) named[engine_.inputs().at(i).name] = shapes[i];
    try {
      return in_order(context_.output_shapes(named), std::identity());
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  ShapeList shapes_after_running(const Addresses& inputs, const ShapeList& shapes) const {
    return in_order(engine_.run(views(engine_.inputs(), inputs, shapes)), std::mem_fn(&Tensor::shape));
  }

  void run(const Addresses& inputs, const ShapeList& shapes, const Addresses& outputs, const ShapeList& output_shapes,
           std::uintptr_t stream) {
    context_.run(views(engine_.inputs(), inputs, shapes), views(engine_.outputs(), outputs, output_shapes),
                 std::bit_cast<void*>(stream));
  }

  void synchronize(std::uintptr_t stream) { context_.synchronize(std::bit_cast<void*>(stream)); }

 private:
  Tensors views(const std::vector<TensorInfo>& declared, const Addresses& addresses, const ShapeList& shapes) const {
    Tensors tensors;
    for (std::size_t i = 0; i < declared.size(); ++i)
      tensors[declared[i].name] = {declared[i].dtype, shapes.at(i), std::bit_cast<void*>(addresses.at(i)),
                                   engine_.device()};
    return tensors;
  }

  template <class ByName, class ShapeOf>
  ShapeList in_order(const ByName& outputs, const ShapeOf& shape_of) const {
    ShapeList shapes;
    for (const TensorInfo& info : engine_.outputs()) shapes.push_back(shape_of(outputs.at(info.name)));
    return shapes;
  }

  Engine engine_;
  Context context_;
};

}  // namespace

void bind_address_context(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<AddressContext>(module, "AddressContext")
      .def(nb::init<const Engine&>())
      .def("output_shapes", &AddressContext::output_shapes, WithoutGil())
      .def("shapes_after_running", &AddressContext::shapes_after_running, WithoutGil())
      .def("run", &AddressContext::run, WithoutGil())
      .def("synchronize", &AddressContext::synchronize, WithoutGil());
}

}  // namespace octavo::python
