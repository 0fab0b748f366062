// octavo._native: the public C++ interface, one for one. The package's Python files give it its manners.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "address_context.h"
#include "arrays.h"
#include "octavo/octavo.h"

namespace nb = nanobind;

namespace octavo::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

void bind_options(nb::module_& module) {
  nb::class_<Preprocess>(module, "Preprocess")
      .def(nb::init<>())
      .def_static("named", &Preprocess::named)
      .def("set_fit", [](Preprocess& recipe, std::string_view name) { recipe.fit = Preprocess::fit_named(name); })
      .def_rw("height", &Preprocess::height)
      .def_rw("width", &Preprocess::width)
      .def_rw("crop", &Preprocess::crop)
      .def_rw("pad", &Preprocess::pad)
      .def_rw("bgr", &Preprocess::bgr)
      .def_rw("scale", &Preprocess::scale)
      .def_rw("mean", &Preprocess::mean)
      .def_rw("std", &Preprocess::std);

  nb::class_<ShapeRange>(module, "ShapeRange").def(nb::init<Shape, Shape, Shape>());

  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def("set_device", [](LoadOptions& options, std::string_view name) { options.device = Device::parse(name); })
      .def_rw("threads", &LoadOptions::threads)
      .def_rw("recompile", &LoadOptions::recompile)
      .def_rw("log", &LoadOptions::log);

  nb::class_<DataOptions, LoadOptions>(module, "DataOptions")
      .def_rw("input_files", &DataOptions::input_files)
      .def_rw("images", &DataOptions::images)
      .def_rw("preprocess", &DataOptions::preprocess)
      .def_rw("max_samples", &DataOptions::max_samples);

  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::FP32)
      .value("fp16", Precision::FP16)
      .value("int8", Precision::INT8);
  nb::enum_<CacheUse>(module, "CacheUse")
      .value("replace", CacheUse::Replace)
      .value("reuse", CacheUse::Reuse)
      .value("require", CacheUse::Require);

  nb::class_<BuildOptions, DataOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("precision", &BuildOptions::precision)
      .def(
          "set_method",
          [](BuildOptions& options, std::string_view name, std::optional<double> percentile) {
            options.method = RangeMethod::named(name, percentile);
          },
          nb::arg(), nb::arg().none())
      .def(
          "set_observations",
          [](BuildOptions& options, const nb::object& next_part) {
            options.observations = [next_part = nb::handle(next_part)]() -> std::optional<std::string> {
              const nb::gil_scoped_acquire held;
              const auto part = nb::cast<std::optional<nb::bytes>>(next_part());
              return part ? std::optional(std::string(part->c_str(), part->size())) : std::nullopt;
            };
          },
          nb::keep_alive<1, 2>())
      .def_rw("cache", &BuildOptions::cache)
      .def_rw("cache_use", &BuildOptions::cache_use)
      .def_rw("max_error", &BuildOptions::max_error, nb::for_setter(nb::arg().none()))
      .def_rw("keep_float", &BuildOptions::keep_float)
      .def_rw("profiles", &BuildOptions::profiles)
      .def_rw("targets", &BuildOptions::targets)
      .def_rw("tune", &BuildOptions::tune)
      .def_rw("takes_pixels", &BuildOptions::takes_pixels)
      .def_rw("html", &BuildOptions::html);

  nb::class_<CompareOptions, DataOptions>(module, "CompareOptions")
      .def(nb::init<>())
      .def_rw("max_error", &CompareOptions::max_error, nb::for_setter(nb::arg().none()))
      .def_rw("html", &CompareOptions::html);
}

Batches batches_from(const nb::object& next_batch) {
  return [&](const std::vector<std::string>& names) -> std::optional<Tensors> {
    const nb::gil_scoped_acquire held;
    const nb::object batch = next_batch(names);
    return batch.is_none() ? std::nullopt : std::optional(to_tensors(batch));
  };
}

// Lets the work read batches from Python, and be interrupted.
template <class Options>
Options with_python(Options options, const nb::object& next_batch) {
  if (!next_batch.is_none()) options.calibration = batches_from(next_batch);
  options.progress = [draw = terminal_progress()](std::int64_t done, std::int64_t total) {
    draw(done, total);
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return options;
}

nb::dict outputs_in_order(const Engine& engine, const Tensors& results) {
  nb::dict outputs;
  for (const TensorInfo& info : engine.outputs()) outputs[info.name.c_str()] = to_array(results.at(info.name));
  return outputs;
}

void bind_engine(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_prop_ro("shape",
                   [](const TensorInfo& info) { return info.any_rank ? std::nullopt : std::optional(info.shape); });

  nb::class_<Context>(module, "Context")
      .def("output_shapes", &Context::output_shapes, WithoutGil())
      .def("run",
           [](Context& context, const nb::dict& inputs, const nb::dict& outputs, std::uintptr_t stream) {
             const Tensors from = to_tensors(inputs), to = to_tensors(outputs, /*writable=*/true);
             return without_gil([&] { return context.run(from, to, std::bit_cast<void*>(stream)); });
           })
      .def(
          "synchronize",
          [](Context& context, std::uintptr_t stream) { context.synchronize(std::bit_cast<void*>(stream)); },
          WithoutGil());

  nb::class_<Observer>(module, "Observer")
      .def(nb::init<const Engine&>(), WithoutGil())
      .def("observe", [](Observer& observer, const nb::object& next_batch) {
        const std::string bytes = without_gil([&] { return observer.observe(batches_from(next_batch)); });
        return nb::bytes(bytes.data(), bytes.size());
      });

  nb::class_<Engine>(module, "Engine")
      .def("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def("metadata", &Engine::metadata)
      .def("report", &Engine::report)
      .def("device", [](const Engine& engine) { return engine.device().name(); })
      .def("hardware", &Engine::device_description)
      .def("context", &Engine::context)
      .def("save", &Engine::save, WithoutGil())
      .def("export_onnx", &Engine::export_onnx, nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("export_tensorrt_cache", &Engine::export_tensorrt_cache, nb::arg(), nb::arg().none(), WithoutGil())
      .def("range_warning",
           [](const Engine& engine, const nb::dict& inputs) { return engine.range_warning(to_tensors(inputs)); })
      .def("serialize",
           [](const Engine& engine) {
             const std::string bytes = without_gil([&] { return engine.serialize(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("start",
           [](const Engine& engine, const nb::dict& inputs) {
             const Tensors given = to_tensors(inputs);
             return nb::cpp_function([engine, finish = without_gil([&] { return engine.start(given); })] {
               return outputs_in_order(engine, without_gil(finish));
             });
           })
      .def("run", [](const Engine& engine, const nb::dict& inputs) {
        const Tensors given = to_tensors(inputs);
        return outputs_in_order(engine, without_gil([&] { return engine.run(given); }));
      });
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  // A message may quote bytes of a damaged file, which are not UTF-8.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& refusal) {
          const nb::object message = nb::bytes(refusal.what()).attr("decode")("utf-8", "replace");
          PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
        }
      },
      error.ptr());
  bind_options(module);
  bind_engine(module);
  bind_address_context(module);
  module.def("replace_keeping_old", [](const std::filesystem::path& path, const nb::bytes& bytes) {
    return replace_keeping_old(path, {bytes.c_str(), bytes.size()});
  });
  module.def("write_file", [](const std::filesystem::path& path, const nb::bytes& bytes) {
    write_file(path, {bytes.c_str(), bytes.size()});
  });
  module.def("version", &version);
  module.attr("DEFAULT_MAX_ERROR") = kDefaultMaxError;
  module.def(
      "build",
      [](const std::filesystem::path& model, const BuildOptions& options, const nb::object& next_batch) {
        return without_gil([&, all = with_python(options, next_batch)] { return build(model, all); });
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "compare",
      [](const std::filesystem::path& reference, const std::filesystem::path& candidate, const CompareOptions& options,
         const nb::object& next_batch) {
        return without_gil([&, all = with_python(options, next_batch)] { return compare(reference, candidate, all); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("load", &load, WithoutGil());
  module.def("deserialize", [](const nb::bytes& bytes, const LoadOptions& options) {
    const std::string_view view(bytes.c_str(), bytes.size());
    return without_gil([&] { return deserialize(view, options); });
  });
  module.def(
      "inspect",
      [](const std::filesystem::path& path, const std::optional<std::filesystem::path>& model) {
        return inspect(path, model.value_or(""));
      },
      nb::arg(), nb::arg().none(), WithoutGil());
  module.def("read_cache", [](const std::filesystem::path& path) {
    const CacheScales cache = read_cache(path);
    return nb::make_tuple(cache.method, cache.scales);
  });
  module.def("load_photo", [](const std::filesystem::path& path, const Preprocess& recipe, const Shape& shape) {
    return to_array(without_gil([&] { return load_photo(path, recipe, {"photo", DType::Float32, shape}); }));
  });
}

}  // namespace octavo::python
