// For each tap, the output's gradient, transposed, times the features that the tap read. The sum
// runs over the tap's pairs. All taps' steps, one after another, are cut into equal shares, and a
// share writes a part for each tap that it meets.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

// Loads the listed rows of a matrix, transposed, from column `first`. Steps must come in order,
// since each one's rows are looked up during the one before.
template <Tile tile, Operand operand, int row_chunks>
class ListLoader : public ThreadLoads<tile, operand, Order::transposed> {
 public:
  using typename ThreadLoads<tile, operand, Order::transposed>::Share;

  VICINO_DEVICE ListLoader(const void* matrix, int first, const int* list, int size)
      : matrix_(matrix),
        chunk_(first / (chunk_bytes / size_of(tile.type)) + Share::chunk()),
        list_(list),
        size_(size) {
    look_up(0);
  }

  VICINO_DEVICE auto chunks(int step) const {
    const Rows rows = next_;
    look_up(step + 1);
    return [this, rows](int pass) {
      const int row = rows.at[pass % rows_each];
      const int chunk = chunk_ + pass / rows_each * (panel_bytes / chunk_bytes);
      const void* start = static_cast<const uint4*>(matrix_) + chunk;
      return Source{global_row(start, max(row, 0), row_chunks * chunk_bytes),
                    row >= 0 && chunk < row_chunks};
    };
  }

 private:
  static constexpr int rows_each = tile.k / Share::rows_per_pass;
  static_assert(rows_each > 0, "a pass must stay within one panel");

  struct Rows {
    int at[rows_each];
  };

  VICINO_DEVICE void look_up(int step) const {
    VICINO_UNROLL
    for (int pass = 0; pass < rows_each; ++pass) {
      const int i = step * tile.k + Share::row(pass);
      next_.at[pass] = i < size_ ? list_[i] : no_row;
    }
  }

  const void* matrix_;
  int chunk_;
  const int* list_;
  int size_;
  mutable Rows next_;
};

// blockIdx.x is the tile, and blockIdx.y the share.
template <SparseTiles config>
VICINO_DEVICE void sum_weight_parts(const WeightGradientParams& params) {
  constexpr SparseLayer layer = config.layer;
  constexpr Tile tile = config.tile;
  constexpr int tiles_across = ceil_div(layer.channels, tile.n);
  constexpr int part_stride = round_up(layer.channels, 8);
  __shared__ int sizes[layer.taps];
  const PairLists& lists = params.lists;
  const int first_filter = blockIdx.x / tiles_across * tile.m;
  const int first_channel = blockIdx.x % tiles_across * tile.n;
  follow_previous_kernel();
  for (int tap = threadIdx.x; tap < layer.taps; tap += tile.threads) sizes[tap] = lists.sizes[tap];
  __syncthreads();
  int all_steps = 0;
  for (int tap = lane_id(); tap < layer.taps; tap += 32) all_steps += ceil_div(sizes[tap], tile.k);
  const int share = max(ceil_div<int>(warp_sum(all_steps), gridDim.y), 1);

  int before = 0;  // steps of earlier taps
#pragma unroll 1
  for (int tap = 0; tap < layer.taps; ++tap) {
    const int size = from_lane(sizes[tap], 0);
    const int steps = ceil_div(size, tile.k);
    const int begin = max(static_cast<int>(blockIdx.y) * share - before, 0);
    const int end = min(static_cast<int>(blockIdx.y + 1) * share - before, steps);
    if (begin < end && end == steps && blockIdx.x == 0 && threadIdx.x == 0) {
      params.spans[tap] = {before / share + tap, static_cast<int>(blockIdx.y) + tap + 1};
    }
    before += steps;
    if (begin >= end) continue;

    const i64 start = i64{tap} * params.pairs.rows + begin * tile.k;
    const ListLoader<tile, Operand::a, layer.chunks_of(layer.filters)> gradients(
        params.of_output.data, first_filter, lists.outputs + start, size - begin * tile.k);
    const ListLoader<tile, Operand::b, layer.chunks_of(layer.channels)> features(
        params.features.data, first_channel, lists.inputs + start, size - begin * tile.k);
    float* part = params.parts + i64{blockIdx.y + tap} * layer.filters * part_stride;
    tile_product<tile>(gradients, features, end - begin).for_each_run([&](int column) {
      return [&, channel = first_channel + column](int row, const Pack<float, 8>& sums) {
        const i64 filter = first_filter + row;
        if (filter < config.layer.filters && channel < part_stride)
          *reinterpret_cast<Pack<float, 8>*>(part + filter * part_stride + channel) = sums;
      };
    });
  }
}

}  // namespace vicino::kernels
