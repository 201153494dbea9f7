// Windows that slide over a batch of images.
#pragma once

#include "ptx/tensor_map.hpp"

namespace vicino::kernels {

struct Axis {
  int taps;
  int stride;
  int dilation;
  VICINO_FIELDS(Axis, taps, stride, dilation)

  // The input that `outputs` consecutive windows cover.
  VICINO_INLINE constexpr int span(int outputs) const {
    return (outputs - 1) * stride + (taps - 1) * dilation + 1;
  }

  // TMA has 8 bits for each corner of the windows' range, and for each tap's offset.
  VICINO_INLINE constexpr bool suits_tma(int padding) const {
    return stride <= 8 && padding <= 120 && (taps - 1) * dilation <= 120;
  }
};

struct Extent {
  int images;
  int height, width;
  int out_height, out_width;
  int pad_top, pad_left;
  VICINO_FIELDS(Extent, images, height, width, out_height, out_width, pad_top, pad_left)

  VICINO_INLINE constexpr int in_pixels() const { return images * height * width; }
  VICINO_INLINE constexpr int out_pixels() const { return images * out_height * out_width; }
};

struct Pixel {
  int image, y, x;

  VICINO_INLINE static constexpr Pixel numbered(u32 number, u32 height, u32 width) {
    const u32 row = number / width;
    return {static_cast<int>(row / height), static_cast<int>(row % height),
            static_cast<int>(number % width)};
  }
};

// How TMA loads the pixels under some windows:
//   flat    consecutive pixels, for 1x1 filters that step over every pixel
//   im2col  consecutive windows, loaded again for each tap
//   halo    a strip of windows with its border, loaded once for all taps; x stride 1
VICINO_ENUM(PatchKind, flat, im2col, halo);

inline constexpr int strip_width = 8;

// Of channels-last images, whose pixels are `pitch` elements apart.
VICINO_INLINE MapSpec image_map(void* data, int channels, i64 pitch, Pixel sizes, int box_channels,
                                Pixel box) {
  const auto size = [](int value) { return static_cast<u32>(value); };
  const u64 bytes = 2 * pitch;
  return {data,
          {size(channels), size(sizes.x), size(sizes.y), size(sizes.image)},
          {bytes, bytes * sizes.x, bytes * sizes.x * sizes.y},
          {size(box_channels), size(box.x), size(box.y), size(box.image)}};
}

// The same map, with boxes of consecutive windows.
VICINO_INLINE MapSpec as_im2col(MapSpec map, const Axis& y, const Axis& x, const Extent& extent) {
  map.im2col = true;
  map.steps[1] = x.stride;
  map.steps[2] = y.stride;
  map.lower[0] = -extent.pad_left;
  map.lower[1] = -extent.pad_top;
  map.upper[0] = (extent.out_width - 1) * x.stride - extent.pad_left - (extent.width - 1);
  map.upper[1] = (extent.out_height - 1) * y.stride - extent.pad_top - (extent.height - 1);
  return map;
}

}  // namespace vicino::kernels
