// For each tap, the output's gradient, transposed, times the features that the tap read. The sum
// runs over the rows, which blocks split among them.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

template <SparseTiles config>
VICINO_DEVICE void sum_weight_parts(const WeightGradientParams& params) {
  constexpr SparseLayer layer = config.layer;
  constexpr Tile tile = config.tile;
  constexpr int tiles_across = ceil_div(layer.channels, tile.n);
  constexpr int filter_chunks = layer.chunks_of(layer.filters);
  constexpr int channel_chunks = layer.chunks_of(layer.channels);
  constexpr i64 weights = layer.weights();
  const Pairs& pairs = params.pairs;
  const int first_filter = blockIdx.x / tiles_across * tile.m;
  const int first_channel = blockIdx.x % tiles_across * tile.n;
  const int tap = blockIdx.y;
  const int steps = ceil_div(ceil_div(pairs.rows, tile.k), params.splits);
  const int first_row = blockIdx.z * steps * tile.k;

  const auto input_of = [&](int i) { return pairs.input_of(tap, first_row + i); };
  // A row without a pair is not read, since it may hold NaN.
  const auto output_of = [&](int i) { return input_of(i) < 0 ? no_row : first_row + i; };
  const GatherLoader<tile, Operand::a, Order::transposed, decltype(output_of)> gradients(
      params.of_output.data, first_filter, pairs.rows, filter_chunks, output_of);
  const GatherLoader<tile, Operand::b, Order::transposed, decltype(input_of)> features(
      params.features.data, first_channel, pairs.inputs, channel_chunks, input_of);
  float* part = params.parts + blockIdx.z * weights;
  follow_previous_kernel();
  tile_product<tile>(gradients, features, steps).apply([&](int row, int column, float sum) {
    const i64 filter = first_filter + row;
    const int channel = first_channel + column;
    if (filter < config.layer.filters && channel < config.layer.channels)
      part[(filter * config.layer.taps + tap) * config.layer.channels + channel] = sum;
    return sum;
  });
}

template <SparseTiles config>
VICINO_DEVICE void add_weight_parts(const WeightGradientParams& params) {
  using T = Stored<config.layer.type>;
  constexpr i64 weights = config.layer.weights();
  follow_previous_kernel();
  const i64 i = i64{blockIdx.x} * element_threads + threadIdx.x;
  if (i >= weights) return;
  float sum = 0;
  for (int split = 0; split < params.splits; ++split) sum += params.parts[split * weights + i];
  static_cast<T*>(params.out)[i] = narrow<T>(sum);
}

}  // namespace vicino::kernels
