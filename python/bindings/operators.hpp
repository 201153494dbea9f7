#pragma once

#include <nanobind/nanobind.h>

namespace vicino::python {

void bind_registry(nanobind::module_& module);
void bind_calls(nanobind::module_& module);
void bind_engine(nanobind::module_& module);
void bind_network(nanobind::module_& module);
void bind_index(nanobind::module_& module);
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
