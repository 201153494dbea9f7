// Convolution of many narrow groups. See grouped_params.hpp.
#pragma once

#include "conv/epilogue.cuh"
#include "conv/grouped_params.hpp"
#include "ptx/address.cuh"
#include "ptx/launch.cuh"
#include "tile/operand.cuh"

namespace vicino::kernels {

// A thread keeps its column and its chunk, and goes down the rows.
template <GroupedConv config>
VICINO_DEVICE void load_grouped_patch(const ConvParams& params, const Pixel& out, int first) {
  constexpr GroupedConv shape = config;
  constexpr Layer layer = config.layer;
  constexpr int chunks = shape.tile.n / 8, across = shape.patch_width() * chunks;
  constexpr int at_once = clamp(shape.tile.threads / across, 1, 4);
  const Extent& extent = params.extent;
  const u32 pixel_bytes = 2 * params.x.strides.x;
#pragma unroll 1
  for (u32 number = threadIdx.x; number < at_once * across; number += shape.tile.threads) {
    const int row = number / across, column = number % across / chunks;
    const int channel = first + number % chunks * 8;
    const u32 y = out.y * layer.y.stride - extent.pad_top + row;
    const u32 x = out.x * layer.x.stride - extent.pad_left + column;
    const u32 height = x < extent.width && channel < layer.all_filters() ? extent.height : 0;
    const u16* image = &params.x.at<u16>({out.image, 0, 0}, 0) + channel;
    const u32 to = dynamic_shared() + shape.patch_at() + shape.bytes_to(row, column) +
                   number % chunks * chunk_bytes;
#pragma unroll 6
    for (int down = 0; down < shape.patch_height(); down += at_once) {
      if (at_once > 1 && row + down >= shape.patch_height()) break;
      copy_chunk(to + shape.bytes_to(down, 0),
                 global_row(image, (y + down) * extent.width + x, pixel_bytes), y + down < height);
    }
  }
}

template <GroupedConv config>
VICINO_DEVICE void load_grouped_weights(const void* weight, int first) {
  constexpr int filter_bytes = config.layer.k_chunks() * config.k_bytes();
  constexpr int gap = config.filter_bytes() - filter_bytes;
  const char* from = static_cast<const char*>(weight) + i64{first} * filter_bytes;
  const u32 bytes = min(config.tile.n, config.layer.all_filters() - first) * filter_bytes;
#pragma unroll 4
  for (u32 byte = threadIdx.x * chunk_bytes; byte < config.tile.n * filter_bytes;
       byte += config.tile.threads * chunk_bytes)
    copy_chunk(dynamic_shared() + byte + byte / filter_bytes * gap, from + byte, byte < bytes);
}

template <GroupedConv config>
VICINO_DEVICE void multiply_groups(Sums<config.tile, false>& sums) {
  using Accumulators = Sums<config.tile, false>;
  constexpr GroupedConv shape = config;
  constexpr Layer layer = config.layer;
  using T = Stored<layer.type>;
  constexpr int together = layer.tap_chunks();  // fragments of filters that read the same pixels
  const u32 lane = lane_id();
  const u32 windows = dynamic_shared() + shape.patch_at() + 2 * Accumulators::first_column() +
                      shape.bytes_to((Accumulators::first_row() + lane % 16) / 8 * layer.y.stride,
                                     lane % 8 * layer.x.stride);
  const u32 filters = dynamic_shared() +
                      (Accumulators::first_column() + lane / 4) * shape.filter_bytes() +
                      lane % (shape.pairs() ? 2 : 4) * 4;
  // In a pair, each group has two lanes of four, for both its channels and its results. Each is
  // multiplied with the other's channels zeroed.
  const bool in_second = shape.pairs() && lane % 4 >= 2;
  VICINO_UNROLL
  for (int first = 0; first < Accumulators::across; first += together) {
    float of_second[Accumulators::down][4] = {};
    VICINO_UNROLL
    for (int k = 0; k < layer.k_chunks(); k += 2) {
      const bool whole = k + 1 < layer.k_chunks();
      const u32 chunk = lane < 16 || !whole ? shape.chunk_offset(k) : shape.chunk_offset(k + 1);
      u32 weights[together][2] = {};
      VICINO_UNROLL
      for (int n = 0; n < (whole ? 2 : 1) * together; ++n) {
        weights[n % together][n / together] =
            shared_at<u32>(filters + 8 * (first + n % together) * shape.filter_bytes() +
                           (k + n / together) * shape.k_bytes());
      }
      VICINO_UNROLL
      for (int i = 0; i < Accumulators::down; ++i) {
        u32 pixels[4], second[4];
        load_matrices(pixels, windows + chunk + first * chunk_bytes +
                                  shape.bytes_to(2 * i * layer.y.stride, 0));
        VICINO_UNROLL
        for (int w = 0; w < 4; ++w) {
          second[w] = (whole || w < 2) && in_second ? pixels[w] : 0;
          pixels[w] = (whole || w < 2) && !in_second ? pixels[w] : 0;
        }
        VICINO_UNROLL
        for (int j = 0; j < together; ++j)
          mma<T>(sums.fragments[i][first + j], pixels, weights[j][0], weights[j][1]);
        if constexpr (config.pairs()) mma<T>(of_second[i], second, weights[0][0], weights[0][1]);
      }
    }
    VICINO_UNROLL
    for (int n = 0; n < 4 * Accumulators::down; ++n) {
      float& sum = sums.fragments[n / 4][first][n % 4];
      sum = in_second ? of_second[n / 4][n % 4] : sum;
    }
  }
}

template <GroupedConv config>
VICINO_DEVICE void grouped_conv(const ConvParams& params) {
  const Extent& extent = params.extent;
  const u32 block = block_from_the_end();
  const int first = block % config.tiles_across() * config.tile.n;
  const Pixel tile = Pixel::numbered(block / config.tiles_across(),
                                     constant<config>().bands(extent), GroupedConv::strips(extent));
  const Pixel out{tile.image, tile.y * config.rows(), tile.x * strip_width};
  follow_previous_kernel();
  load_grouped_patch<config>(params, out, first);
  load_grouped_weights<config>(params.weight.data, first);
  ChunkCopy::commit();
  ChunkCopy::wait<0>();
  __syncthreads();

  Sums<config.tile, false> sums;
  multiply_groups<config>(sums);
  // Rounding first halves the exchanges between lanes.
  constexpr Layer layer = config.layer;
  constexpr bool rounds_first = !layer.finish.residual && layer.outputs != Outputs::strided;
  using T = Stored<layer.type>;
  if constexpr (rounds_first) {
    sums.apply([&](int, int column, float sum) {
      const int filter = min(first + column, config.layer.all_filters() - 1);
      FilterTerms<config.layer.finish, T, 1> terms;
      terms.load(0, params.filter_terms(), filter);
      return terms.finished(0, sum);
    });
  }
  sums.template for_each_run<Choose<rounds_first, T, float>>([&](int column) {
    const Epilogue<config.layer, 8, config.layer.all_filters()> epilogue(params, 0, first + column);
    return [&, epilogue](int row, const auto& values) {
      const Pixel window{out.image, out.y + row / strip_width, out.x + row % strip_width};
      if (window.y < extent.out_height && window.x < extent.out_width)
        epilogue.store(window, values);
    };
  });
}

}  // namespace vicino::kernels
