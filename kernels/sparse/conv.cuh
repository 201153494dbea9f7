// Sparse convolution as an implicit matrix product. One block a tile.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

// Loads A: a row for each output site, with k running over its taps and, within a tap, over the
// chunks of that neighbour's features. A missing neighbour reads as zeros.
template <Tile tile, u32 taps, u32 tap_chunks>
class NeighbourLoader : public ThreadLoads<tile, Operand::a> {
 public:
  using typename ThreadLoads<tile, Operand::a>::Share;

  VICINO_DEVICE NeighbourLoader(const void* features, const Pairs& pairs, int first_row)
      : features_(static_cast<const uint4*>(features)), pairs_(pairs), first_row_(first_row) {}

  VICINO_DEVICE auto chunks(int step) const {
    const u32 chunk = step * tile.row_chunks() + Share::chunk();
    return [this, tap = chunk / tap_chunks, start = features_ + chunk % tap_chunks](int pass) {
      const int input = tap < taps ? pairs_.input_of(tap, first_row_ + Share::row(pass)) : no_row;
      return Source{global_row(start, max(input, 0), tap_chunks * chunk_bytes), input >= 0};
    };
  }

 private:
  const uint4* features_;
  const Pairs& pairs_;
  int first_row_;
};

// Finishes up to eight adjacent filters of one row.
template <SparseLayer layer>
VICINO_DEVICE void store_filters(const SparseConvParams& params, int row, int first,
                                 const Pack<float, 8>& sums) {
  using T = Stored<layer.type>;
  constexpr Finish parts = layer.finish;
  constexpr bool whole = layer.filters % 8 == 0;
  const bool padding = params.pairs.is_padding(row);
  T* out = static_cast<T*>(params.out) + i64{row} * layer.filters + first;
  Pack<T, 8> results;
  VICINO_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (!whole && first + i >= layer.filters) break;
    const float bias = parts.bias ? widen(params.bias.at<T>(0, first + i)) : 0;
    const float residual = parts.residual ? widen(params.residual.at<T>(row, first + i)) : 0;
    results.at[i] = narrow<T>(padding ? 0 : finish_sum<parts>(sums.at[i], bias, residual));
    if (!whole) out[i] = results.at[i];
  }
  if (whole) *reinterpret_cast<Pack<T, 8>*>(out) = results;
}

template <SparseTiles config>
VICINO_DEVICE void sparse_conv(const SparseConvParams& params) {
  constexpr SparseLayer layer = config.layer;
  constexpr Tile tile = config.tile;
  constexpr int tap_chunks = layer.chunks_of(layer.channels);
  constexpr int steps = ceil_div(layer.taps * tap_chunks, tile.row_chunks());
  const int first_row = blockIdx.x * tile.m;
  const int first_filter = blockIdx.y * tile.n;
  const NeighbourLoader<tile, layer.taps, tap_chunks> neighbours(params.features.data, params.pairs,
                                                                 first_row);
  const MatrixLoader<tile, Operand::b> weights(params.weight.rows.data, first_filter, layer.filters,
                                               layer.taps * tap_chunks);
  follow_previous_kernel();
  tile_product<tile>(neighbours, weights, steps).for_each_run([&](int column) {
    return [&, filter = first_filter + column](int row, const auto& sums) {
      if (first_row + row < params.pairs.rows && filter < config.layer.filters)
        store_filters<config.layer>(params, first_row + row, filter, sums);
    };
  });
}

}  // namespace vicino::kernels
