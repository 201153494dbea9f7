// Convolution as an implicit GEMM. Each block computes one tile.
#pragma once

#include "conv/epilogue.cuh"
#include "ptx/launch.cuh"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

template <TiledConv config>
VICINO_DEVICE void tiled_conv(const ConvParams& params) {
  constexpr Layer layer = config.layer;
  constexpr Tile tile = config.tile;
  // Blocks that share pixels are launched together.
  const int first_filter = blockIdx.x % config.tiles_across() * tile.n;
  const int group = blockIdx.x / config.tiles_across() % layer.groups;
  const int first_pixel = blockIdx.x / config.tiles_across() / layer.groups * tile.m;

  const WindowLoader<tile, layer.y, layer.x> pixels(
      static_cast<const uint4*>(params.x.data) + group * layer.tap_chunks(), params.extent,
      params.x.strides.x * size_of(layer.type), layer.tap_chunks(), first_pixel);
  const MatrixLoader<tile, Operand::b> weights(params.weight.data,
                                               group * layer.filters + first_filter,
                                               (group + 1) * layer.filters, layer.k_chunks());
  follow_previous_kernel();
  tile_product<tile>(pixels, weights, config.steps()).for_each_run([&](int column) {
    const Epilogue<config.layer, 8> epilogue(params, group, first_filter + column);
    return [&, epilogue](int row, const auto& sums) {
      if (first_pixel + row < params.extent.out_pixels()) epilogue.store(first_pixel + row, sums);
    };
  });
}

}  // namespace vicino::kernels
