// Convolution without tiles. It takes any layer, and serves the thin ones that no other loop does.
#pragma once

#include "conv/epilogue.cuh"
#include "ptx/launch.cuh"
#include "ptx/math.cuh"

namespace vicino::kernels {

template <DirectConv config>
VICINO_DEVICE void direct_conv(const ConvParams& params) {
  constexpr Layer layer = config.layer;
  constexpr int width = config.filters;
  constexpr int columns = layer.all_filters() / width;
  using T = Stored<layer.type>;
  const Extent& extent = params.extent;

  // Neighbouring threads take what is neighbouring in the output.
  const u64 thread = u64{blockIdx.x} * config.threads + threadIdx.x;
  const u32 strips = ceil_div(extent.out_pixels(), config.pixels);
  const bool by_channel = layer.outputs != Outputs::strided || params.out.strides.channel == 1;
  const u64 strip = by_channel ? thread / columns : thread % strips;
  const u64 column = by_channel ? thread % columns : thread / strips;
  follow_previous_kernel();
  if (strip >= strips || column >= columns) return;
  const int first_pixel = static_cast<int>(strip) * config.pixels;
  const int filter = static_cast<int>(column) * width;

  Pixel out[config.pixels];
  VICINO_UNROLL
  for (int p = 0; p < config.pixels; ++p) {
    out[p] = Pixel::numbered(min(first_pixel + p, extent.out_pixels() - 1), extent.out_height,
                             extent.out_width);
  }

  Pack<Widened<T>, width> sums[config.pixels] = {};
  constexpr int unrolled = layer.x.taps * layer.channels == 3 ? 3 : 1;
#pragma unroll unrolled
  for (int k = 0; k < layer.taps() * layer.channels; ++k) {
    const int channel = k % layer.channels;
    const int ty = k / layer.channels / layer.x.taps;
    const int tx = k / layer.channels % layer.x.taps;
    Widened<T> weights[width];
    VICINO_UNROLL
    for (int f = 0; f < width; ++f)
      weights[f] =
          widen(constant<layer>().template weight<T>(params.weight, {filter + f, ty, tx}, channel));
    VICINO_UNROLL
    for (int p = 0; p < config.pixels; ++p) {
      const Pixel in{out[p].image,
                     out[p].y * layer.y.stride - extent.pad_top + ty * layer.y.dilation,
                     out[p].x * layer.x.stride - extent.pad_left + tx * layer.x.dilation};
      Pack<T, width> values{};
      if (static_cast<u32>(in.y) < extent.height && static_cast<u32>(in.x) < extent.width) {
        values = reinterpret_cast<const Pack<T, width>&>(
            params.x.at<T>(in, filter / layer.filters * layer.channels + channel));
      }
      VICINO_UNROLL
      for (int f = 0; f < width; ++f) {
        sums[p].at[f] = multiply_add(widen(values.at[f]), weights[f], sums[p].at[f]);
      }
    }
  }

  const Epilogue<layer, width, layer.all_filters()> epilogue(params, 0, filter);
  VICINO_UNROLL
  for (int p = 0; p < config.pixels; ++p) {
    if (first_pixel + p < extent.out_pixels()) epilogue.store(first_pixel + p, sums[p]);
  }
}

}  // namespace vicino::kernels
