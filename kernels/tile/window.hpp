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

  // Taps that are `period` apart read the same lattice of every stride-th pixel, `shift` of its
  // points apart. Each such set of taps is a *phase*, and is a filter of stride 1 on its lattice.
  VICINO_INLINE constexpr int period() const { return stride / common_factor(); }
  VICINO_INLINE constexpr int shift() const { return dilation / common_factor(); }
  VICINO_INLINE constexpr int phases() const { return clamp(taps, 1, period()); }
  VICINO_INLINE constexpr int taps_in(int phase) const { return ceil_div(taps - phase, period()); }
  VICINO_INLINE constexpr int lattice_span(int outputs) const {
    return outputs + (taps_in(0) - 1) * shift();
  }
  VICINO_INLINE constexpr int common_factor() const {
    int a = stride;
    for (int b = dilation; b != 0;) {
      const int rest = a % b;
      a = b;
      b = rest;
    }
    return a;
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
//   halo    a strip of windows with its border, loaded once for all the taps of a phase
VICINO_ENUM(PatchKind, flat, im2col, halo);

inline constexpr int strip_width = 8;

// Of channels-last images, whose pixels are `pitch` elements apart.
VICINO_INLINE MapSpec image_map(void* data, int channels, i64 pitch, Pixel sizes, int box_channels,
                                Pixel box, MapElement element = MapElement::half) {
  const auto size = [](int value) { return static_cast<u32>(value); };
  const u64 bytes = size_of(element) * pitch;
  return {data,
          {size(channels), size(sizes.x), size(sizes.y), size(sizes.image)},
          {bytes, bytes * sizes.x, bytes * sizes.x * sizes.y},
          {size(box_channels), size(box.x), size(box.y), size(box.image)},
          {1, 1, 1, 1},
          element};
}

// The same map, with boxes on the lattice of a phase.
VICINO_INLINE MapSpec as_lattice(MapSpec map, const Axis& y, const Axis& x) {
  map.box[1] *= map.steps[1] = x.stride;
  map.box[2] *= map.steps[2] = y.stride;
  return map;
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
