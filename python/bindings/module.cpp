#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "clouds.hpp"
#include "operators.hpp"
#include "torch_api.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino::python {
namespace {

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyObject* type = PyExc_RuntimeError;
    if (error.kind() == Error::Kind::value) type = PyExc_ValueError;
    if (error.kind() == Error::Kind::type) type = PyExc_TypeError;
    PyErr_SetString(type, error.what());
  }
}

void bind_system(nb::module_& module) {
  nb::class_<detail::Card>(module, "Card")
      .def_ro("name", &detail::Card::name)
      .def_ro("arch", &detail::Card::arch)
      .def_ro("code_path", &detail::Card::code_path)
      .def_ro("multiprocessors", &detail::Card::multiprocessors)
      .def_ro("memory", &detail::Card::memory);
  module.def("cards", detail::cards);
  module.def("has_driver", detail::has_driver);
  module.def("check_card", detail::check_card);
  module.def("nvrtc_description", detail::nvrtc_description);
  module.def("bundle_description", detail::bundle_description);
  module.def("make_bundle", [](const std::vector<std::string>& sources, int arch,
                               const std::function<void(int, int)>& progress) {
    const std::string bytes = [&] {
      const OutsidePython outside;
      return detail::make_bundle(sources, arch, progress);
    }();
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("is_watched", torch::is_watched);
  module.def("is_traced", torch::is_traced);
  module.def("cpu_vector_level", detail::cpu_vector_level);
  module.def("cpu_threads", detail::cpu_threads);
  module.def("cache_folder", detail::cache_folder);
  module.def("set_package_folders", detail::set_package_folders);
}

}  // namespace
}  // namespace vicino::python

NB_MODULE(_core, module) {
  // A program may keep a ConvConfig or a PointIndex until it exits. That is no leak to warn it of.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(vicino::python::translate);
  vicino::python::bind_system(module);
  vicino::python::bind_device_array(module);
  vicino::python::bind_index(module);
  vicino::python::bind_pool(module);
  vicino::python::bind_searches(module);
  vicino::python::bind_gather(module);
  vicino::python::bind_lift(module);
  vicino::python::bind_conv(module);
  vicino::python::bind_measure(module);
}
