// One linear layer of an eager transformer block, or the gradient of its input.
#pragma once

#include "attention/block_params.hpp"
#include "ptx/launch.cuh"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

struct SameRow {
  VICINO_DEVICE int operator()(int row) const { return row; }
};

// Loads a matrix's columns from `first` on, with its rows as k.
template <Tile tile, Operand operand>
VICINO_DEVICE auto columns_from(int first, const void* matrix, int rows, int columns) {
  return GatherLoader<tile, operand, Order::transposed, SameRow>(
      matrix, first, rows, columns * sizeof(Stored<tile.type>) / chunk_bytes, {});
}

// Adjacent blocks share their rows of x.
template <BlockProductConfig config>
VICINO_DEVICE void block_product(const BlockProductParams& params) {
  constexpr Tile tile = config.tile;
  using T = Stored<tile.type>;
  const u32 across = ceil_div(params.columns, tile.n);
  const int top = blockIdx.x / across * tile.m, left = blockIdx.x % across * tile.n;
  const int chunks = params.depth * sizeof(T) / chunk_bytes;
  const int steps = ceil_div(params.depth, tile.k);
  follow_previous_kernel();
  const MatrixLoader<tile, Operand::a> x(params.x, top, params.rows, chunks);
  const auto finish = [&](const auto& sums) {
    sums.template for_each_run<T>([&](int column) {
      return [&, column](int row, const Pack<T, run_length>& products) {
        if (row < params.rows - top && left + column < params.columns)
          params.finish<config.after, Stored<config.wide>>(top + row, left + column, products);
      };
    });
  };
  if constexpr (config.backward) {
    finish(tile_product<tile>(
        x, columns_from<tile, Operand::b>(left, params.weight, params.depth, params.columns),
        steps));
  } else {
    const MatrixLoader<tile, Operand::b> weight(params.weight, left, params.columns, chunks);
    auto sums = tile_product<tile>(x, weight, steps);
    sums.apply([&](int, int column, float sum) {
      return sum +
             widen(static_cast<const T*>(params.bias)[min(left + column, params.columns - 1)]);
    });
    finish(sums);
  }
}

}  // namespace vicino::kernels
