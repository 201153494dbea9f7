#include "cpu/lift.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "gpu/lift.hpp"
#include "gpu/recording.hpp"
#include "ops/clouds.hpp"

namespace vicino {

TensorView lift_output(const TensorView& depth) {
  ops::check_tensor(depth, "depth", depth.device, "depth");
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
  if (1.0 * std::max<std::int64_t>(images, 1) * height * width > ops::max_rows) {
    fail_value("depth has shape ", shape_of(depth), "; the limit is ", ops::max_rows, " in all");
  }
  const std::array<std::int64_t, 3> shape{images, height * width, 3};
  return {nullptr, depth.dtype == DType::float64 ? DType::float64 : DType::float32,
          std::span(shape).last(depth.rank), depth.device};
}

void lift(const TensorView& depth, const Intrinsics& intrinsics, double scale,
          const TensorView& points, const Execution& execution) {
  void* out = ops::check_output(points, "points", lift_output(depth));
  const auto [fx, fy, cx, cy] = intrinsics;
  if (!std::isnormal(fx) || !std::isnormal(fy) || !std::isfinite(cx) || !std::isfinite(cy)) {
    fail_value("intrinsics is fx ", fx, ", fy ", fy, ", cx ", cx, ", cy ", cy,
               "; all must be finite, and the focal lengths not 0");
  }
  if (!(scale > 0) || std::isinf(scale))
    fail_value("scale is ", scale, "; it must be finite and above 0");
  if (is_empty(depth)) return;

  const int last = depth.rank - 1;
  const LiftProblem problem{{.depth = depth.data,
                             .image_stride = depth.strides[0],
                             .row_stride = depth.strides[last - 1],
                             .column_stride = depth.strides[last],
                             .height = static_cast<int>(depth.shape[last - 1]),
                             .width = static_cast<int>(depth.shape[last]),
                             .pixels = static_cast<int>(element_count(depth)),
                             .fx = fx,
                             .fy = fy,
                             .cx = cx,
                             .cy = cy,
                             .scale = scale,
                             .points = out},
                            kernel_type(depth.dtype)};
  gpu::record(problem);
  if (!depth.device.is_cuda()) return cpu::lift(problem);
  gpu::lift(problem, cuda::card(depth.device), execution.stream);
}

}  // namespace vicino
