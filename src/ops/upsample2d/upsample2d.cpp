#include "ops/upsample2d/upsample2d.hpp"

namespace vicino::ops {

using namespace kernels;

Upsample2d::Upsample2d(const Args<TensorView>& args)
    : images(args.x, args.output_size, args.out),
      kind(args.kind == UpsampleKind::bilinear ? FilterKind::bilinear : FilterKind::nearest) {
  device = args.x.device;
  outputs = {images.out};
  check_choice<int>(args.kind, UpsampleKind::bilinear, "kind", "UpsampleKind");
  if (args.kind == UpsampleKind::bilinear) {
    check_floating(args.x.dtype, "x");
  } else if (args.align_corners) {
    fail_value("align_corners is set; only bilinear upsampling has that option");
  }
  const auto side = [&](int i) {
    const auto input = static_cast<int>(args.x.shape[2 + i]);
    const auto output = static_cast<int>(args.output_size[i]);
    const int ends = int{args.align_corners};
    double scale = output > ends ? 1.0 * (input - ends) / (output - ends) : 0;
    // torch ignores the scales where the size stays, and for `nearest`, where it doubles.
    const bool is_exact =
        args.kind != UpsampleKind::nearest_exact &&
        (output == input || (args.kind == UpsampleKind::nearest && output == 2 * input));
    if (args.scales && (*args.scales)[i] > 0 && !args.align_corners && !is_exact) {
      scale = 1 / (*args.scales)[i];
      if (scale * output > 1 << 30)
        fail_value("scales holds ", (*args.scales)[i], ", which is too small for output_size");
    }
    const float centre = args.align_corners || args.kind == UpsampleKind::nearest ? 0 : 0.5F;
    return Upsample::Side{input, output, static_cast<float>(scale), scale, centre};
  };
  upsample = {side(0), side(1)};
}

void Upsample2d::on_cpu(Buffers& buffers) const {
  images.on_cpu(cpu::image_loops().upsample, kind, upsample, buffers.output(0));
}

Prepared Upsample2d::plan(const Limits& limits) const {
  return images.plan({kind}, upsample, "ImageParams<Upsample>", limits);
}

}  // namespace vicino::ops
