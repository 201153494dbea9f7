#pragma once

#include <nanobind/nanobind.h>

namespace vicino::python {

void bind_pool(nanobind::module_& module);
void bind_points(nanobind::module_& module);
void bind_packed(nanobind::module_& module);
void bind_mlp(nanobind::module_& module);
void bind_conv(nanobind::module_& module);
void bind_voxels(nanobind::module_& module);
void bind_kernel(nanobind::module_& module);
void bind_survey(nanobind::module_& module);
void bind_measure(nanobind::module_& module);

// Defines a function whose arguments may all be None, so that the library's errors name them.
template <class Function>
void define(nanobind::module_& module, const char* name, Function function) {
  [&]<class Result, class... Arguments>(Result (*pointer)(Arguments...)) {
    module.def(name, pointer, (void(sizeof(Arguments)), nanobind::arg().none())...);
  }(+function);
}

}  // namespace vicino::python
