#include "operators.hpp"
#include "scalars.hpp"

namespace vicino::python {

void bind_lift(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto run = [](nb::handle given, double fx, double fy, double cx, double cy,
                      nb::handle scale) {
    const Array depth = read_array(given, "depth");
    const double units = read_number(scale, "scale");
    const TensorView layout = lift_output(depth.view);
    const Array points = new_array(depth, layout.dtype, shape_of(layout));
    execute(depth, 0, [&](const Execution& execution) {
      lift(depth.view, {fx, fy, cx, cy}, units, points.view, execution);
    });
    return points.object;
  };
  module.def("lift", run, any, any, any, any, any, any);
}

}  // namespace vicino::python
