#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/packages.hpp"

#include "cpu/vector_loops.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"
#include "operators.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

std::string describe_bundle() {
  const cuda::Bundle* bundle = cuda::current_bundle();
  if (bundle == nullptr) return "";
  std::string remark = bundle->mismatch({bundle->arch, bundle->arch}, bundle->nvrtc_version);
  const auto outdated = std::ssize(bundle->cubins) - bundle->current();
  if (remark.empty() && outdated > 0)
    remark = concat(outdated, " of them have changed in this Vicino");
  return concat(bundle->cubins.size(), " kernels for sm_", bundle->arch, ", from NVRTC ",
                cuda::version_text(bundle->nvrtc_version), remark.empty() ? "" : "; ", remark);
}

void bind_system(nb::module_& module) {
  using cuda::Gpu;
  nb::class_<Gpu>(module, "GPU")
      .def_ro("name", &Gpu::name)
      .def_ro("arch", &Gpu::arch)
      .def_ro("code_path", &Gpu::code_path)
      .def_ro("multiprocessors", &Gpu::multiprocessors)
      .def_ro("memory", &Gpu::memory);
  module.def("gpus", [] {
    nb::list gpus;
    for (int i = 0; i < cuda::gpu_count(); ++i)
      gpus.append(nb::cast(&cuda::gpu(Device::cuda(i)), nb::rv_policy::reference));
    return gpus;
  });
  module.attr("version") = VICINO_VERSION;
  module.def("has_driver", cuda::has_driver);
  module.def("check_gpu",
             [](int ordinal) { cuda::check_usable(cuda::gpu(Device::cuda(ordinal))); });
  module.def("nvrtc_description", [] {
    return concat(cuda::version_text(cuda::compiler_info().version), ", ",
                  cuda::compiler_info().file.string());
  });
  module.def("bundle_description", describe_bundle);
  module.def("make_bundle", [](const std::vector<std::string>& sources, int arch,
                               const std::function<void(int, int)>& progress) {
    const std::string bytes = [&] {
      const OutsidePython outside;
      limits_of(arch);  // refuses one before Turing
      return cuda::Bundle::make(sources, arch, progress).bytes();
    }();
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def(
      "synchronize",
      [](std::optional<int> ordinal) {
        const nb::gil_scoped_release unlocked;
        ordinal ? synchronize(Device::cuda(*ordinal)) : synchronize();
      },
      nb::arg().none());
  module.def("raise_bad_value", [](int ordinal) {
    const Device device = Device::cuda(ordinal);
    cuda::raise_bad_value(cuda::gpu(device), torch::current_stream(device));
  });

  module.def("is_watched", torch::is_watched);
  module.def("is_traced", torch::is_traced);
  module.def("cpu_vector_level", [] { return cpu::supported_loops().front()->name; });
  module.def("cpu_threads", cpu::max_threads);
  module.def("cache_folder", [] { return cuda::cache_folder().string(); });
  module.def("set_package_folders", set_package_folders);
}

}  // namespace
}  // namespace vicino::python

NB_MODULE(_core, module) {
  // A program may keep a Kernel or a PointIndex until it exits. That is no leak to warn it of.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(
      [](const std::exception_ptr& thrown, void*) { vicino::python::raise_in_python(thrown); });
  vicino::python::bind_system(module);
  vicino::python::bind_device_array(module);
  vicino::python::bind_index(module);
  vicino::python::bind_registry(module);
  vicino::python::bind_calls(module);
  vicino::python::bind_engine(module);
  vicino::python::bind_network(module);
  vicino::python::bind_kernel(module);
  vicino::python::bind_survey(module);
  vicino::python::bind_measure(module);
}
