// Convolution with up to 8 filters in a group. See few_params.hpp.
#pragma once

#include "conv/epilogue.cuh"
#include "conv/few_params.hpp"
#include "ptx/launch.cuh"
#include "tile/operand.cuh"

namespace vicino::kernels {

template <FewFiltersConv config>
VICINO_DEVICE void load_one_group(const ConvParams& params, const Pixel& out, int group) {
  constexpr FewFiltersConv shape = config;
  constexpr Layer layer = config.layer;
  constexpr u32 chunks = layer.tap_chunks(), k_chunks = layer.k_chunks();
  const Extent& extent = params.extent;
  const u16* image = &params.x.at<u16>({out.image, 0, 0}, 0) + group * layer.channels;
#pragma unroll 4
  for (u32 number = threadIdx.x; number < shape.patch_height() * shape.patch_width() * chunks;
       number += shape.block_threads()) {
    const u32 pixel = number / chunks, chunk = number % chunks;
    const u32 y = out.y * layer.y.stride - extent.pad_top + pixel / shape.patch_width();
    const u32 x = out.x * layer.x.stride - extent.pad_left + pixel % shape.patch_width();
    copy_chunk(dynamic_shared() + shape.patch_at() + shape.bytes_to(0, pixel) + chunk * chunk_bytes,
               global_row(image + 8 * chunk, y * extent.width + x, 2 * params.x.strides.x),
               (y < extent.height) & (x < extent.width));
  }
  const auto* weights =
      static_cast<const uint4*>(params.weight.data) + i64{group} * layer.filters * k_chunks;
  for (u32 number = threadIdx.x; number < layer.filters * k_chunks;
       number += shape.block_threads()) {
    copy_chunk(dynamic_shared() + number / k_chunks * shape.filter_bytes() +
                   number % k_chunks * chunk_bytes,
               weights + number);
  }
}

// `sums` has a fragment for each of this warp's rows.
template <FewFiltersConv config>
VICINO_DEVICE void multiply_one_group(float (&sums)[config.warp_rows][4]) {
  constexpr FewFiltersConv shape = config;
  constexpr Layer layer = config.layer;
  const int lane = lane_id();
  // Columns past the last filter repeat it, and are dropped.
  const u32 filter =
      dynamic_shared() + min(lane / 4, layer.filters - 1) * shape.filter_bytes() + lane % 4 * 4;
  const u32 windows = dynamic_shared() + shape.patch_at() + lane / 16 * chunk_bytes +
                      shape.bytes_to(threadIdx.x / 32 * shape.warp_rows * layer.y.stride,
                                     lane % 16 * layer.x.stride);
#pragma unroll 1
  for (int tx = 0; tx < layer.x.taps; ++tx) {
#pragma unroll 4
    for (int byte = 0; byte < 2 * layer.channels; byte += slice_bytes) {
      u32 weights[layer.y.taps][2];
      VICINO_UNROLL
      for (int n = 0; n < 2 * layer.y.taps; ++n) {
        weights[n / 2][n % 2] = shared_at<u32>(
            filter + (n / 2 * layer.x.taps + tx) * 2 * layer.channels + byte + n % 2 * chunk_bytes);
      }
      VICINO_UNROLL
      for (int y = 0; y < layer.y.span(shape.warp_rows); ++y) {
        u32 pixels[4];
        bool loaded = false;
        VICINO_UNROLL
        for (int row = 0; row < shape.warp_rows; ++row) {
          const int down = y - row * layer.y.stride, ty = down / layer.y.dilation;
          if (down < 0 || down % layer.y.dilation != 0 || ty >= layer.y.taps) continue;
          if (!loaded)
            load_matrices(pixels, windows + shape.bytes_to(y, tx * layer.x.dilation) + byte);
          loaded = true;
          mma<Stored<layer.type>>(sums[row], pixels, weights[ty][0], weights[ty][1]);
        }
      }
    }
  }
}

template <FewFiltersConv config>
VICINO_DEVICE void few_filters_conv(const ConvParams& params) {
  const Extent& extent = params.extent;
  const u32 block = block_from_the_end();
  const int group = block % config.layer.groups;
  const Pixel tile = Pixel::numbered(block / config.layer.groups, constant<config>().bands(extent),
                                     FewFiltersConv::strips(extent));
  const Pixel out{tile.image, tile.y * config.rows(), tile.x * config.width};
  follow_previous_kernel();
  load_one_group<config>(params, out, group);
  ChunkCopy::commit();
  const Epilogue<config.layer, 2> epilogue(params, group, lane_id() % 4 * 2);
  ChunkCopy::wait<0>();
  __syncthreads();

  float sums[config.warp_rows][4] = {};
  multiply_one_group<config>(sums);
  VICINO_UNROLL
  for (int i = 0; i < 2 * config.warp_rows; ++i) {
    const int row = threadIdx.x / 32 * config.warp_rows + i / 2;
    const Pixel window{out.image, out.y + row, out.x + lane_id() / 4 + i % 2 * 8};
    const float* pair = &sums[i / 2][i % 2 * 2];
    if (window.y < extent.out_height && window.x < extent.out_width)
      epilogue.store(window, Pack<float, 2>{pair[0], pair[1]});
  }
}

}  // namespace vicino::kernels
