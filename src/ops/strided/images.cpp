#include "ops/strided/images.hpp"

namespace vicino::ops {

using namespace kernels;

Images::Images(const TensorView& x, const std::array<std::int64_t, 2>& size,
               const Into<TensorView>& out)
    : x(x) {
  check_input(x, "x", x.device);
  if (x.rank != 4 || x.shape[2] == 0 || x.shape[3] == 0)
    fail_value("x has shape ", shape_of(x), "; it must be (N, C, H, W), with at least one pixel");
  constexpr int most_pixels = 1 << 24;  // along a side, so that a float32 holds a coordinate
  for (const int side : {0, 1}) {
    check_size(x.shape[2 + side], "a side of x", 1, most_pixels);
    check_size(size[side], "output_size", 0, most_pixels);
  }
  const std::array shape{x.shape[0], x.shape[1], size[0], size[1]};
  this->out = choose_output(out, check_shape(shape, x.dtype, x.device), x.strides);
  check_count(this->out, "the output");
}

Space Images::space(int rows) const {
  std::array<Strides, ImageTrack::count> strides{};
  strides[ImageTrack::out] = out.strides;
  strides[ImageTrack::out][2] *= rows;
  strides[ImageTrack::x] = {x.strides[0], x.strides[1]};
  strides[ImageTrack::row][2] = rows;
  strides[ImageTrack::column][3] = 1;
  const std::array shape{out.shape[0], out.shape[1], ceil_div<std::int64_t>(out.shape[2], rows),
                         out.shape[3]};
  return {shape, strides, ImageTrack::out};
}

ImageConfig Images::config_for(const ImageMethod& method) const {
  const Space pixels = space(1);
  const auto has_vectors = [&](int width) {
    const auto steps_by = [&](int axis) {
      return x.shape[axis] == 1 || x.strides[axis] % width == 0;
    };
    return pixels.has_vectors(ImageTrack::out, width, out) &&
           pixels.has_vectors(ImageTrack::x, width, x) && steps_by(2) && steps_by(3);
  };
  int width = std::min(16 / size_of(x.dtype), 8);
  while (!has_vectors(width)) width /= 2;
  // With few channels, finding a pixel costs more than computing it. And upsampled rows share
  // inputs.
  const bool upsamples = method.kind >= FilterKind::nearest;
  const int rows = upsamples ? (method.kind == FilterKind::bilinear ? 4 : 2) : 1;
  return {method, kernel_type(x.dtype), width, width < 4 ? rows * (upsamples ? 4 : 2) : rows};
}

}  // namespace vicino::ops
