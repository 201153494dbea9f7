#include "ops/lift/lift.hpp"

#include <cmath>

#include "cpu/parallel.hpp"
#include "points/clouds.hpp"

namespace vicino {

using namespace kernels;

ops::Lift::Lift(const Args<TensorView>& args) {
  const auto& [depth, fx, fy, cx, cy, scale] = args;
  check_tensor(depth, "depth", depth.device, "depth");
  if (depth.rank < 2 || depth.rank > 3) {
    fail_value("depth has shape ", shape_of(depth), "; it must be (H, W) or (B, H, W)");
  }
  const std::int64_t images = depth.rank == 3 ? depth.shape[0] : 1;
  const std::int64_t height = depth.shape[depth.rank - 2];
  const std::int64_t width = depth.shape[depth.rank - 1];
  const bool has_channels = width == 1 ? height > 1 : width <= 4 && std::min(images, height) >= 16;
  if (depth.rank == 3 && has_channels) {
    fail_value(
        "depth has shape ", shape_of(depth), ", which looks like one image with its ",
        "channels last; it must be (H, W) or (B, H, W). Pass one channel, as depth[..., 0].");
  }
  if (1.0 * std::max<std::int64_t>(images, 1) * height * width > max_rows) {
    fail_value("depth has shape ", shape_of(depth), "; the limit is ", max_rows, " in all");
  }
  if (!std::isnormal(fx) || !std::isnormal(fy) || !std::isfinite(cx) || !std::isfinite(cy)) {
    fail_value("intrinsics is fx ", fx, ", fy ", fy, ", cx ", cx, ", cy ", cy,
               "; all must be finite, and the focal lengths not 0");
  }
  if (!(scale > 0) || std::isinf(scale))
    fail_value("scale is ", scale, "; it must be finite and above 0");

  device = depth.device;
  outputs = layouts(args);
  type = kernel_type(depth.dtype);
  params = {.depth = depth.data,
            .image_stride = depth.strides[0],
            .row_stride = depth.strides[depth.rank - 2],
            .column_stride = depth.strides[depth.rank - 1],
            .height = static_cast<int>(height),
            .width = static_cast<int>(width),
            .pixels = static_cast<int>(element_count(depth)),
            .fx = fx,
            .fy = fy,
            .cx = cx,
            .cy = cy,
            .scale = scale,
            .points = nullptr};
}

void ops::Lift::on_cpu(Buffers& buffers) const {
  LiftParams bound = params;
  bound.points = buffers.output(0);
  with_any_stored(type, [&]<class Depth>(Depth) {
    cpu::parallel_each(bound.pixels / bound.width, ceil_div(1 << 16, bound.width),
                       [bound](int line) {
                         for (int u = 0; u < bound.width; ++u) bound.lift<Depth>(line, u);
                       });
  });
}

Prepared ops::Lift::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.launch({instantiate("lift/lift.cuh", type, "LiftParams", {{"lift_pixels", lift_threads}})},
              {ceil_div(params.pixels, lift_threads), lift_threads},
              [unbound = params](const Buffers& buffers) {
                LiftParams bound = unbound;
                bound.points = buffers.output(0);
                return bound;
              });
  return call;
}

TensorView lift_output(const TensorView& depth) { return ops::Lift({depth}).outputs[0]; }

void lift(const TensorView& depth, const Intrinsics& intrinsics, double scale,
          const TensorView& points, const Execution& execution) {
  ops::Lift call({depth, intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy, scale});
  call.bind(0, points, "points");
  run(call, execution);
}

}  // namespace vicino
