#include "tune/measure.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "arrays.hpp"
#include "operators.hpp"

namespace vicino::python {

using namespace tune;
using namespace nb::literals;

using Margins = nb::ndarray<const double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Devices are ordinals, and None is the CPU.
void bind_measure(nb::module_& module) {
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("mismatches", &Comparison::mismatches)
      .def_ro("first", &Comparison::first)
      .def_ro("max_error", &Comparison::max_error)
      .def_ro("mean_error", &Comparison::mean_error)
      .def_ro("max_relative_error", &Comparison::max_relative_error);
  module.def(
      "compare",
      [](nb::handle result, nb::handle expected, double relative, double absolute,
         const Margins& margins) {
        const Array wanted = read_array(expected, "expected");
        if (margins.is_valid() &&
            !std::ranges::equal(sizes_of(wanted.view), std::array{margins.shape_ptr()[0]})) {
          fail_value("margins must have the shape of expected");
        }
        return compare(read_array(result, "result").view, wanted.view,
                       {relative, absolute, margins.data()});
      },
      "result"_a, "expected"_a, "relative"_a = 0, "absolute"_a = 0, "margins"_a = nb::none());
  module.def("typical_size",
             [](nb::handle array) { return typical_size(read_array(array, "array").view); });

  nb::class_<Times>(module, "Times")
      .def_ro("least", &Times::least)
      .def_ro("mean", &Times::mean)
      .def_ro("median", &Times::median)
      .def_ro("spread", &Times::spread)
      .def_ro("samples", &Times::samples);
  module.def("summarize", summarize);
  module.def("sample_times", sample_times);
  module.def(
      "time_call",
      [](std::optional<int> ordinal, const nb::callable& call) {
        nb::object result;  // freeing it is no part of the call
        return time_call(ordinal ? Device::cuda(*ordinal) : Device::cpu(),
                         [&] { result = call(); });
      },
      nb::arg().none(), nb::arg());
  module.def("time_replay", [](int ordinal, std::uintptr_t stream, const nb::callable& replay) {
    return time_replay(Device::cuda(ordinal), std::bit_cast<void*>(stream), [&] { replay(); });
  });
}

}  // namespace vicino::python
