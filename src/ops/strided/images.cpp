#include "ops/strided/images.hpp"

#include <bit>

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
  const int widest = std::min(16 / size_of(x.dtype), 8);
  int width = widest;
  while (!has_vectors(width)) width /= 2;

  // An enlarged image is mostly stores. Those can be vectors wherever its rows are dense, even if a
  // pixel has 21 channels, or one.
  if (width < widest / 2 && method.kind >= FilterKind::nearest && out.shape[3] >= x.shape[3]) {
    int axis = 0;
    i64 dense = 1;
    for (; pixels.axes[axis].strides[ImageTrack::out] == dense &&
           pixels.axes[axis].strides[ImageTrack::row] == 0;
         ++axis)
      dense *= pixels.axes[axis].size;
    if (dense % widest == 0 && pixels.steps_by(ImageTrack::out, widest, axis) &&
        is_aligned(out, widest))
      return {method, kernel_type(x.dtype), widest, true};
  }
  return {method, kernel_type(x.dtype), width, false};
}

int Images::rows_for(const ImageConfig& config, const Limits& limits) const {
  const int most = config.method.kind >= FilterKind::nearest ? 16 : 2;
  // For each multiprocessor. A thread that straddles pixels has the most to find.
  const int resident = config.straddles ? 256 : (most > 2 ? 512 : 2048);
  const i64 threads_wanted = i64{limits.multiprocessors} * resident;
  return static_cast<int>(std::bit_floor<u64>(
      std::clamp<i64>(element_count(out) / config.width / threads_wanted, 1, most)));
}

}  // namespace vicino::ops
