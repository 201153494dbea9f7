// Loads the rows of the im2col matrix straight from a packed input. Padding reads as zeros.
#pragma once

#include "conv/params.hpp"
#include "ptx/address.cuh"
#include "tile/loader.cuh"

namespace vicino::kernels {

template <Layer layer, Tile tile>
class PixelLoader {
 public:
  using Share = TileShare<tile, tile.m>;

  VICINO_DEVICE PixelLoader(const ConvParams& params, int first_pixel, int group)
      : extent_(params.extent),
        start_(static_cast<const uint4*>(params.x.data) + group * layer.tap_chunks()),
        pixel_bytes_(static_cast<u32>(params.x.strides.x * size_of(layer.type))) {
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      // Rows past the last pixel repeat it. Their sums are never stored.
      const int number = min(first_pixel + Share::row(pass), extent_.out_pixels() - 1);
      const Pixel out = Pixel::numbered(number, extent_.out_height, extent_.out_width);
      Corner& corner = corners_[pass];
      corner.y = out.y * layer.y.stride - extent_.pad_top;
      corner.x = out.x * layer.x.stride - extent_.pad_left;
      corner.pixel = (out.image * extent_.height + corner.y) * extent_.width + corner.x;
    }
  }

  VICINO_DEVICE auto chunks(int step) const {
    const u32 chunk = step * tile.row_chunks() + Share::chunk();
    const u32 tap = chunk / layer.tap_chunks();
    const u32 dy = tap / layer.x.taps * layer.y.dilation;
    const u32 dx = tap % layer.x.taps * layer.x.dilation;
    const u32 pixels_on = dy * extent_.width + dx;
    const uint4* start = start_ + chunk % layer.tap_chunks();
    const bool in_k = layer.k_chunks() % tile.row_chunks() == 0 || chunk < layer.k_chunks();
    return [=, this](int pass) {
      const Corner& corner = corners_[pass];
      const bool inside = (corner.y + dy < extent_.height) & (corner.x + dx < extent_.width);
      return Source{global_row(start, corner.pixel + pixels_on, pixel_bytes_), in_k && inside};
    };
  }

 private:
  // The input under a window's first tap. Unsigned, so that the padding before an edge is past it.
  struct Corner {
    u32 y, x;
    u32 pixel;
  };

  const Extent& extent_;
  const uint4* start_;
  u32 pixel_bytes_;
  Corner corners_[Share::passes];
};

}  // namespace vicino::kernels
