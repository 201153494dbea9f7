// For each tap, the output's gradient, transposed, times the features that the tap read. The sum
// runs over the tap's pairs. All taps' steps, one after another, are cut into equal shares, and a
// share writes a part for each tap that it meets.
//
// A tile is at least 64 x 64. Narrower layers *fold* two or four pairs side by side into each k,
// and so take fewer steps. The blocks on the product's diagonal then add up to the part.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/pipeline.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Loads the listed rows of a matrix, transposed, from column `first`. Steps must come in order. The
// eight lanes of a k look up its next eight rows together, well before they are needed.
template <SparseTiles config, Operand operand>
class ListLoader : public ThreadLoads<config.tile, operand, Order::transposed> {
  static constexpr Tile tile = config.tile;
  static constexpr u32 fold = config.layer.fold();
  static constexpr u32 row_chunks =
      config.layer.chunks_of(operand == Operand::a ? config.layer.filters : config.layer.channels);

 public:
  using typename ThreadLoads<config.tile, operand, Order::transposed>::Share;

  VICINO_DEVICE ListLoader(const void* matrix, int first, const int* list, int size)
      : matrix_(matrix),
        chunk_(first / (chunk_bytes / size_of(tile.type))),
        list_(list),
        size_(size) {
    look_up(0);
  }

  VICINO_DEVICE auto chunks(u32 step) const {
    if (step * fold % 8 == 0) {
      now_ = next_;
      look_up(step * fold + 8);
    }
    return [this, step](int pass) {
      constexpr u32 pair_chunks = tile.rows(operand) * size_of(tile.type) / chunk_bytes / fold;
      const u32 in_tile = Share::chunk() + pass / rows_each * 8;
      const int row = from_lane(now_.at[pass % rows_each],
                                lane_id() / 8 * 8 + (step * fold + in_tile / pair_chunks) % 8);
      const u32 chunk = chunk_ + in_tile % pair_chunks;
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

  // `first` counts runs of tile.k entries.
  VICINO_DEVICE void look_up(int first) const {
    VICINO_UNROLL
    for (int pass = 0; pass < rows_each; ++pass) {
      const int i = (first + Share::chunk()) * tile.k + Share::row(pass);
      next_.at[pass] = i < size_ ? list_[i] : no_row;
    }
  }

  const void* matrix_;
  u32 chunk_;
  const int* list_;
  int size_;
  mutable Rows now_, next_;
};

using Fragment = Pack<float, 4>;

// Calls `visit(down, across, sums)` for a thread's fragments, with their places in the tile.
template <class Accumulators, class Visit>
VICINO_DEVICE void for_each_fragment(const Accumulators& sums, Visit visit) {
  VICINO_UNROLL
  for (int i = 0; i < Accumulators::down; ++i) {
    VICINO_UNROLL
    for (int j = 0; j < Accumulators::across; ++j)
      visit(sums.row(2 * i) / 16, sums.first_column() / 8 + j,
            bit_cast<Fragment>(sums.fragments[i][j]));
  }
}

// The same for the sum of the blocks on the diagonal.
template <int fold, class Accumulators, class Visit>
VICINO_DEVICE void for_each_folded_fragment(const Accumulators& product, Visit visit) {
  constexpr u32 rows = Accumulators::tile.m / fold / 16, columns = 2 * rows;  // of a block
  const auto staged = [](u32 down, u32 across) -> Fragment& {
    return shared_at<Fragment>(dynamic_shared() +
                               ((down * columns + across) * 32 + lane_id()) * sizeof(Fragment));
  };
  for_each_fragment(product, [&](u32 down, u32 across, const Fragment& sums) {
    if (down / rows == across / columns) staged(down, across % columns) = sums;
  });
  __syncthreads();
  for (u32 i = threadIdx.x / 32; i < rows * columns; i += Accumulators::tile.threads / 32) {
    Fragment total{};
    VICINO_UNROLL
    for (int n = 0; n < 4 * fold; ++n)
      total.at[n % 4] += staged(n / 4 * rows + i / columns, i % columns).at[n % 4];
    visit(i / columns, i % columns, total);
  }
  __syncthreads();
}

// Writes the part of one tap's steps from `begin` up to `end`.
template <SparseTiles config>
VICINO_DEVICE void sum_part(const WeightGradientParams& params, int tap, int size, int begin,
                            int end) {
  constexpr SparseLayer layer = config.layer;
  constexpr Tile tile = config.tile;
  constexpr int tiles_across = ceil_div(layer.channels, tile.n);
  constexpr int width = layer.fragments_across(), fragments = layer.fragments();
  const int first_filter = blockIdx.x / tiles_across * tile.m;
  const int first_channel = blockIdx.x % tiles_across * tile.n;
  const int skipped = begin * tile.k * layer.fold();
  const i64 start = i64{tap} * params.pairs.rows + skipped;
  const ListLoader<config, Operand::a> gradients(params.of_output.data, first_filter,
                                                 params.lists.outputs + start, size - skipped);
  const ListLoader<config, Operand::b> features(params.features.data, first_channel,
                                                params.lists.inputs + start, size - skipped);
  Fragment* part = params.parts + i64{blockIdx.y + tap} * fragments * 32 + lane_id();
  const auto store = [&](int down, int across, const Fragment& sums) {
    const int column = first_channel / 8 + across;
    const i64 fragment = (first_filter / 16 + down) * width + column;
    if (column < width && fragment < fragments) part[fragment * 32] = sums;
  };
  const auto product = tile_product<tile>(gradients, features, end - begin);
  if constexpr (layer.fold() > 1) {
    for_each_folded_fragment<layer.fold()>(product, store);
  } else {
    for_each_fragment(product, store);
  }
}

// blockIdx.x is the tile, and blockIdx.y the share. Each lane works out one tap's place among them.
template <SparseTiles config>
VICINO_DEVICE void sum_weight_parts(const WeightGradientParams& params) {
  constexpr int taps = config.layer.taps;
  constexpr int depth = config.tile.k * config.layer.fold();  // pairs in a step
  const BesidePreviousKernel beside(params.beside);
  int all_steps = 0;
  for (int tap = lane_id(); tap < taps; tap += 32)
    all_steps += ceil_div(params.lists.sizes[tap], depth);
  const int share = max(ceil_div<int>(warp_sum(all_steps), gridDim.y), 1);

  int passed = 0;  // steps of the taps before these 32
#pragma unroll 1
  for (int first = 0; first < taps; first += 32) {
    const int tap = first + lane_id();
    const int size = tap < taps ? params.lists.sizes[tap] : 0;
    const int steps = ceil_div(size, depth);
    const int before = passed + warp_running_sum(steps) - steps;
    passed = from_lane(before + steps, 31);
    if (blockIdx.x + blockIdx.y + threadIdx.x / 32 == 0 && tap < taps) {
      params.spans[tap] =
          steps == 0 ? PartSpan{}
                     : PartSpan{before / share + tap, (before + steps - 1) / share + tap + 1};
    }
    const int begin = max(static_cast<int>(blockIdx.y) * share - before, 0);
    const int end = min(static_cast<int>(blockIdx.y + 1) * share - before, steps);
#pragma unroll 1
    for (u32 met = ballot(begin < end); met != 0; met &= met - 1) {
      const int lane = __ffs(met) - 1;
      sum_part<config>(params, first + lane, from_lane(size, lane), from_lane(begin, lane),
                       from_lane(end, lane));
    }
  }
}

}  // namespace vicino::kernels
