// The configurations and parameters of the convolution kernels.
//
// As an implicit GEMM, M is the output pixels, N is a group's filters, and K runs over the
// filter's taps and, within a tap, over the group's channels, padded to whole chunks.
#pragma once

#include "sparse/matrix.hpp"
#include "tile/epilogue.hpp"
#include "tile/tile.hpp"
#include "tile/window.hpp"

namespace vicino::kernels {

// In elements. For weights, an image is a filter and a pixel is a tap.
struct Strides {
  i64 image, channel, y, x;
  VICINO_FIELDS(Strides, image, channel, y, x)

  VICINO_INLINE static constexpr Strides channels_last(i64 channels, i64 height, i64 width) {
    return {height * width * channels, 1, width * channels, channels};
  }
  VICINO_INLINE constexpr i64 of(const Pixel& pixel, int of_channel) const {
    return pixel.image * image + of_channel * channel + pixel.y * y + pixel.x * x;
  }
};

struct Image {
  void* data;
  Strides strides;

  template <class T>
  VICINO_INLINE T& at(const Pixel& pixel, int channel) const {
    return static_cast<T*>(data)[strides.of(pixel, channel)];
  }
};

// What the output and the residual both are.
//   dense    channels-last and aligned, with the same step from each pixel to the next
//   chunked  channels-last, with each pixel aligned
VICINO_ENUM(Outputs, strided, dense, chunked);

// What kernels are specialised on. Image sizes are not part of it.
struct Layer {
  Type type;
  int groups;
  int channels;  // in a group
  int filters;   // in a group
  Axis y, x;
  Finish finish;
  Outputs outputs;
  // One phase of a transposed convolution. Its weight has all channels, and one group's filters.
  bool transposed = false;
  // Where such a weight's windows do not overlap, its taps are further filters of a 1x1 layer, and
  // each window's results spread over this many pixels.
  int spread_y = 1, spread_x = 1;
  VICINO_FIELDS(Layer, type, groups, channels, filters, y, x, finish, outputs, transposed, spread_y,
                spread_x)

  VICINO_INLINE constexpr Type output_type() const {
    return type == Type::int8 ? Type::int32 : type;
  }
  VICINO_INLINE constexpr int taps() const { return y.taps * x.taps; }
  VICINO_INLINE constexpr int all_filters() const { return groups * filters; }
  VICINO_INLINE constexpr int chunk_channels() const { return chunk_bytes / size_of(type); }
  VICINO_INLINE constexpr int tap_chunks() const { return ceil_div(channels, chunk_channels()); }
  VICINO_INLINE constexpr int k_chunks() const { return taps() * tap_chunks(); }
  VICINO_INLINE constexpr bool is_depthwise() const { return channels == 1 && filters == 1; }
  VICINO_INLINE constexpr bool spreads() const { return spread_y * spread_x > 1; }
  VICINO_INLINE constexpr int out_channels() const { return all_filters() / (spread_y * spread_x); }

  // A filter's result for one window, in the output or the residual. The bias and a spread weight
  // are read the same way.
  VICINO_INLINE constexpr int channel_of(int filter) const {
    return spreads() ? filter % out_channels() : filter;
  }
  VICINO_INLINE constexpr Pixel pixel_of(const Pixel& window, int filter) const {
    const int tap = spreads() ? filter / out_channels() : 0;
    return {window.image, window.y * spread_y + tap / spread_x,
            window.x * spread_x + tap % spread_x};
  }
  template <class T>
  VICINO_INLINE T& result(const Image& image, const Pixel& window, int filter) const {
    if (outputs == Outputs::strided)
      return image.at<T>(pixel_of(window, filter), channel_of(filter));
    return (&image.at<T>(pixel_of(window, filter), 0))[channel_of(filter)];
  }

  // The window of that number. Dense results need no division: their pixels are one long row.
  VICINO_INLINE constexpr Pixel window(const Extent& extent, int number) const {
    if (outputs == Outputs::dense) return {0, 0, number};
    return Pixel::numbered(number, extent.out_height, extent.out_width);
  }

  // `tap.image` is the filter, and `channel` counts from its group's first.
  template <class T>
  VICINO_INLINE const T& weight(const Image& image, Pixel tap, int channel) const {
    if (spreads()) return image.at<T>(pixel_of({channel_of(tap.image), 0, 0}, tap.image), channel);
    if (!transposed) return image.at<T>(tap, channel);
    return image.at<T>({tap.image % filters, tap.y, tap.x},
                       tap.image / filters * channels + channel);
  }
};

struct ConvParams {
  Extent extent;
  Image x, weight, bias, residual, out;  // the bias is one pixel; an affine is one in two images

  VICINO_INLINE Strided filter_terms() const {
    return {bias.data, bias.strides.image, bias.strides.channel};
  }
};

// Each kernel of verify.cuh reads only some of these fields.
struct VerifyParams {
  ConvParams conv;
  void* buffer;  // to fill
  u64 size;      // in elements
  u32 seed;
  bool noise;  // fill with values that use all their bits, rather than with -1, 0 and 1
};

struct TiledConv {
  Layer layer;
  Tile tile;
  VICINO_FIELDS(TiledConv, layer, tile)

  VICINO_INLINE constexpr int block_threads() const { return tile.threads; }
  VICINO_INLINE static constexpr int resident_blocks() { return 1; }
  VICINO_INLINE constexpr int shared_bytes() const { return tile.shared_bytes(); }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.filters, tile.n); }
  VICINO_INLINE constexpr int steps() const {
    return ceil_div(layer.k_chunks(), tile.row_chunks());
  }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return ceil_div<i64>(extent.out_pixels(), tile.m) * layer.groups * tiles_across();
  }
};

// A thread computes `filters` adjacent filters of `pixels` consecutive pixels, from any strides.
struct DirectConv {
  static constexpr int threads = 128;
  static constexpr int pixels = 4;

  Layer layer;
  int filters;  // more than 1 only if the input loads as whole chunks, or not at all
  VICINO_FIELDS(DirectConv, layer, filters)

  VICINO_INLINE static constexpr int block_threads() { return threads; }
  VICINO_INLINE static constexpr int resident_blocks() { return 4; }
  VICINO_INLINE static constexpr int shared_bytes() { return 0; }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return ceil_div<i64>(
        ceil_div<i64>(extent.out_pixels(), pixels) * (layer.all_filters() / filters), threads);
  }
};

// What a kernel is launched with. Only Hopper's needs more than the problem itself.
template <class Config, class Encode>
ConvParams kernel_params(const Config&, const ConvParams& params, Encode) {
  return params;
}

}  // namespace vicino::kernels
