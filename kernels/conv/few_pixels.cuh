// A 1x1 convolution of a few pixels. See few_params.hpp.
#pragma once

#include "conv/epilogue.cuh"
#include "conv/few_params.hpp"
#include "ptx/launch.cuh"
#include "tile/operand.cuh"

namespace vicino::kernels {

// One chunk of a row of channels. What does not exist is zeros.
template <Layer layer, bool whole>
VICINO_DEVICE Pack<u32, 4> load_channels(const Image& image, const Pixel& at, int chunk,
                                         bool exists) {
  using T = Stored<layer.type>;
  constexpr int count = layer.chunk_channels();
  const T* row = &image.at<T>(at, 0);
  if constexpr (whole) {
    exists &= chunk * count < layer.channels;
    return exists ? reinterpret_cast<const Pack<u32, 4>*>(row)[chunk] : Pack<u32, 4>{};
  } else {
    Pack<T, count> values{};
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      const int channel = chunk * count + i;
      if (exists && channel < layer.channels) values.at[i] = row[channel * image.strides.channel];
    }
    return bit_cast<Pack<u32, 4>>(values);
  }
}

// One warp's share of the channels, in the tensor cores' layout. A lane's eight adjacent channels
// are not the ones that mma assigns to it, but a sum does not depend on the order of its terms.
template <FewPixelsConv config>
VICINO_DEVICE void multiply_few_pixels(float (&sums)[config.fragments()][4],
                                       const ConvParams& params, int first_pixel,
                                       int first_filter) {
  constexpr Layer layer = config.layer;
  using T = Stored<layer.type>;
  constexpr int at_once = config.steps_at_once();
  constexpr int columns = config.by_mma ? config.fragments() : config.filters;
  const Extent& extent = params.extent;
  const auto number = [&](int half) { return first_pixel + lane_id() / 4 + 8 * half; };
  Pixel pixels[2];
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Pixel out = Pixel::numbered(number(half), extent.out_height, extent.out_width);
    pixels[half] = {out.image, out.y * layer.y.stride, out.x * layer.x.stride};
  }

  float partial[columns][2] = {};  // without mma, of every filter over this lane's channels
#pragma unroll 1
  for (int turn = 0; turn < config.turns(); ++turn) {
    Pack<u32, 4> rows[at_once][2], weights[at_once][columns];
    VICINO_UNROLL
    for (int step = 0; step < at_once; ++step) {
      const int chunk =
          ((turn * config.warps() + threadIdx.x / 32) * at_once + step) * 4 + lane_id() % 4;
      VICINO_UNROLL
      for (int half = 0; half < 2; ++half) {
        rows[step][half] = load_channels<layer, config.x_in_chunks>(
            params.x, pixels[half], chunk, number(half) < extent.out_pixels());
      }
      VICINO_UNROLL
      for (int j = 0; j < columns; ++j) {
        const int filter = first_filter + (config.by_mma ? 8 * j + lane_id() / 4 : j);
        weights[step][j] = load_channels<layer, config.weight_in_chunks>(
            params.weight, {filter, 0, 0}, chunk, filter < layer.filters);
      }
    }
    VICINO_UNROLL
    for (int n = 0; n < at_once * columns * 2; ++n) {
      const int step = n / 2 / columns, j = n / 2 % columns, half = n % 2;
      const u32* weight = weights[step][j].at;
      if constexpr (config.by_mma) {
        const u32* upper = rows[step][0].at + 2 * half;
        const u32* lower = rows[step][1].at + 2 * half;
        mma<T>(sums[j], {upper[0], lower[0], upper[1], lower[1]}, weight[2 * half],
               weight[2 * half + 1]);
      } else {
        using Values = Pack<T, layer.chunk_channels()>;
        const auto a = bit_cast<Values>(rows[step][half]), b = bit_cast<Values>(weights[step][j]);
        VICINO_UNROLL
        for (int i = 0; i < layer.chunk_channels(); ++i)
          partial[j][half] = fmaf(widen(a.at[i]), widen(b.at[i]), partial[j][half]);
      }
    }
  }
  if constexpr (!config.by_mma) {
    VICINO_UNROLL
    for (int n = 0; n < 2 * columns; ++n) {
      const int j = n / 2, half = n % 2;
      const float sum = sum_among_four(partial[j][half]);
      if (j % 8 / 2 == lane_id() % 4) sums[j / 8][2 * half + j % 2] = sum;
    }
  }
}

template <FewPixelsConv config>
VICINO_DEVICE void few_pixels_conv(const ConvParams& params) {
  using Fragment = Pack<float, 4>;
  const int first_filter = blockIdx.x % config.tiles_across() * config.filters;
  const int first_pixel = blockIdx.x / config.tiles_across() * config.pixels;
  const int warp = threadIdx.x / 32;
  const auto share = [](int of_warp, int fragment) -> Fragment& {
    return shared_at<Fragment>(dynamic_shared() +
                               ((of_warp * config.fragments() + fragment) * 32 + lane_id()) * 16);
  };

  // The first warps each finish one fragment.
  follow_previous_kernel(params);
  const Epilogue<config.layer, 2> epilogue(
      params, 0, first_filter + warp % config.fragments() * 8 + lane_id() % 4 * 2);
  float sums[config.fragments()][4] = {};
  multiply_few_pixels<config>(sums, params, first_pixel, first_filter);
  VICINO_UNROLL
  for (int j = 0; j < config.fragments(); ++j) share(warp, j) = bit_cast<Fragment>(sums[j]);
  __syncthreads();
  if (warp >= config.fragments()) return;

  Pack<float, 2> totals[2] = {};
  VICINO_UNROLL
  for (int other = 0; other < config.warps(); ++other) {
    const Fragment part = share(other, warp);
    VICINO_UNROLL
    for (int i = 0; i < 4; ++i) totals[i / 2].at[i % 2] += part.at[i];
  }
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int pixel = first_pixel + lane_id() / 4 + 8 * half;
    if (pixel < params.extent.out_pixels()) epilogue.store(pixel, totals[half]);
  }
}

}  // namespace vicino::kernels
