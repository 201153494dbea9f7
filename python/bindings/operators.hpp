#pragma once

#include <nanobind/nanobind.h>

namespace vicino::python {

void bind_points(nanobind::module_& module);
void bind_conv(nanobind::module_& module);

}  // namespace vicino::python
