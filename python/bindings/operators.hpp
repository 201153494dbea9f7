#pragma once

#include <nanobind/nanobind.h>

namespace vicino::python {

void bind_pool(nanobind::module_& module);
void bind_searches(nanobind::module_& module);
void bind_gather(nanobind::module_& module);
void bind_lift(nanobind::module_& module);
void bind_measure(nanobind::module_& module);
void bind_conv(nanobind::module_& module);

}  // namespace vicino::python
