// The gradients of all the weights and biases of a transformer block's linear layers. Nothing is
// atomic, so every run gives the same bits.
#pragma once

#include "attention/block_product.cuh"
#include "tile/in_flight.cuh"

namespace vicino::kernels {

// Of tile.m columns from `first` on. Shared memory holds the threads' own sums.
template <Tile tile>
VICINO_DEVICE void sum_columns(const Stored<tile.type>* matrix, int rows, int columns, int first,
                               float* sums) {
  using Run = Pack<Stored<tile.type>, run_length>;
  using Totals = Pack<float, run_length>;
  constexpr int across = tile.m / run_length, down = tile.threads / across;
  const int column = min(first + threadIdx.x % across * run_length, columns - run_length);
  Totals totals{};
  for_each_loaded<8>(
      threadIdx.x / across, rows, down,
      [&](i64 row) { return *reinterpret_cast<const Run*>(matrix + row * columns + column); },
      [&](const Run& run) {
        VICINO_UNROLL
        for (int i = 0; i < run_length; ++i) totals.at[i] += widen(run.at[i]);
      });
  shared_at<Totals>(dynamic_shared() + threadIdx.x * sizeof(Totals)) = totals;
  __syncthreads();
  if (threadIdx.x >= min(tile.m, columns - first)) return;
  float sum = 0;
  VICINO_UNROLL
  for (int i = 0; i < down; ++i)
    sum += shared_at<float>(dynamic_shared() + (i * tile.m + threadIdx.x) * sizeof(float));
  sums[first + threadIdx.x] = sum;
}

// blockIdx.x is the task, and blockIdx.y the share.
template <Tile tile>
VICINO_DEVICE void sum_linear_parts(const LinearGradients& params) {
  using T = Stored<tile.type>;
  int number = 0;
  VICINO_UNROLL
  for (int i = 1; i < block_linears; ++i) number += blockIdx.x >= params.layers[i].first_task;
  const LinearGradient& layer = params.layers[number];
  const u32 task = blockIdx.x - layer.first_task, across = layer.tasks_across(constant<tile>());
  const int top = task / across * tile.m, left = task % across * tile.n;
  const i64 first_row = i64{blockIdx.y} * params.share_rows;
  const int rows = min(i64{params.share_rows}, params.rows - first_row);
  const T* of_result = static_cast<const T*>(layer.of_result) + first_row * layer.filters;
  const T* x = static_cast<const T*>(layer.x) + first_row * layer.channels;
  float* part = params.parts + i64{blockIdx.y} * params.part_size + layer.first_sum;
  follow_previous_kernel();
  if (left >= layer.channels)
    return sum_columns<tile>(of_result, rows, layer.filters, top,
                             part + layer.filters * layer.channels);
  const auto sums =
      tile_product<tile>(columns_from<tile, Operand::a>(top, of_result, rows, layer.filters),
                         columns_from<tile, Operand::b>(left, x, rows, layer.channels),
                         max(ceil_div(rows, tile.k), 1));
  sums.for_each_run([&](int column) {
    return [&, column](int row, const Pack<float, run_length>& run) {
      if (top + row < layer.filters && left + column < layer.channels)
        *reinterpret_cast<Pack<float, run_length>*>(part + (top + row) * layer.channels + left +
                                                    column) = run;
    };
  });
}

// blockIdx.y is the layer.
template <Tile>
VICINO_DEVICE void add_linear_parts(const LinearGradients& params) {
  using Quad = Pack<float, 4>;
  const LinearGradient& layer = params.layers[blockIdx.y];
  const int weights = layer.filters * layer.channels;
  for_each_index(layer.sums() / 4, [&](int quad) {
    const float* first = params.parts + layer.first_sum + 4 * quad;
    Quad totals{};
    for_each_loaded<8>(
        0, params.shares, 1,
        [&](i64 share) { return *reinterpret_cast<const Quad*>(first + share * params.part_size); },
        [&](const Quad& terms) {
          VICINO_UNROLL
          for (int i = 0; i < 4; ++i) totals.at[i] += terms.at[i];
        });
    float* to =
        4 * quad < weights ? layer.of_weight + 4 * quad : layer.of_bias + (4 * quad - weights);
    *reinterpret_cast<Quad*>(to) = totals;
  });
}

}  // namespace vicino::kernels
