// Sparse convolution as an implicit matrix product, one block a tile. k runs over the taps that any
// row of the tile has and, within a tap, over the channels.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/epilogue.cuh"
#include "tile/pipeline.cuh"

namespace vicino::kernels {

// In shared memory.
template <SparseTiles config>
struct TileTaps {
  static constexpr int tap_steps = ceil_div(config.layer.channels, config.tile.k);

  int count;
  u16 taps[config.layer.taps + 1];  // and a spare one, which is looked up but not used

  // One warp's work.
  VICINO_DEVICE void find(const Schedule& schedule, int first_position) {
    const int group = first_position / group_rows + lane_id();
    const bool in_tile = lane_id() < config.tile.m / group_rows && group < schedule.groups();
    int found = 0;
    for (int first = 0; first < config.layer.taps; first += 32) {
      const u32 mask = warp_or(in_tile ? schedule.masks(first / 32)[group] : 0);
      const bool used = (mask >> lane_id() & 1) != 0 && first + lane_id() < config.layer.taps;
      const u32 lanes = ballot(used);
      if (used) taps[found + __popc(lanes & lanes_below())] = first + lane_id();
      found += __popc(lanes);
    }
    if (lane_id() == 0) taps[count = found] = 0;
  }

  VICINO_DEVICE int steps() const { return count * tap_steps; }
  VICINO_DEVICE int tap_of(u32 step) const { return taps[step / tap_steps]; }
  VICINO_DEVICE static int first_chunk(u32 step) {
    return step % tap_steps * config.tile.row_chunks();
  }
};

// Loads A. A missing neighbour reads as zeros. Steps must come in order, since each tap's
// neighbours are looked up during the tap before.
template <SparseTiles config>
class NeighbourLoader : public ThreadLoads<config.tile, Operand::a> {
  static constexpr int row_chunks = config.layer.chunks_of(config.layer.channels);

 public:
  using typename ThreadLoads<config.tile, Operand::a>::Share;

  VICINO_DEVICE NeighbourLoader(const ScheduledConvParams& params, const TileTaps<config>& taps,
                                int first_position)
      : params_(params), taps_(taps), position_(first_position + Share::row(0)) {
    look_up(0);
  }

  VICINO_DEVICE auto chunks(u32 step) const {
    if (step % taps_.tap_steps == 0) {
      VICINO_UNROLL
      for (int pass = 0; pass < Share::passes; ++pass) inputs_[pass] = next_[pass];
      look_up(step + taps_.tap_steps);
    }
    const u32 chunk = taps_.first_chunk(step) + Share::chunk();
    const bool in_row = row_chunks % config.tile.row_chunks() == 0 || chunk < row_chunks;
    return [this, in_row, start = static_cast<const uint4*>(params_.features) + chunk](int pass) {
      const bool exists = in_row && inputs_[pass] < params_.inputs;
      return Source{global_row(start, exists ? inputs_[pass] : 0, row_chunks * chunk_bytes),
                    exists};
    };
  }

 private:
  VICINO_DEVICE void look_up(int step) const {
    const int* inputs = params_.schedule.inputs(taps_.tap_of(step)) + position_;
    VICINO_UNROLL
    for (int pass = 0; pass < Share::passes; ++pass) {
      const int on = pass * Share::rows_per_pass;
      next_[pass] = position_ + on < params_.schedule.rows ? inputs[on] : no_row;
    }
  }

  const ScheduledConvParams& params_;
  const TileTaps<config>& taps_;
  int position_;
  mutable u32 inputs_[Share::passes];
  mutable u32 next_[Share::passes];
};

template <SparseTiles config>
struct WeightLoader : ThreadLoads<config.tile, Operand::b> {
  using typename ThreadLoads<config.tile, Operand::b>::Share;
  static constexpr bool interleaved = true;
  static constexpr int row_chunks = config.layer.chunks_of(config.layer.channels);

  const ScheduledConvParams& params;
  const TileTaps<config>& taps;
  int first_filter;

  VICINO_DEVICE auto chunks(int step) const {
    const int chunk = taps.first_chunk(step) + Share::chunk();
    const void* start = static_cast<const uint4*>(params.weight) +
                        params.weight_tap(taps.tap_of(step)) * row_chunks + chunk;
    return [=, this](int pass) {
      const int filter = first_filter + Tile::column_of(Share::row(pass));
      return Source{global_row(start, filter, config.layer.taps * row_chunks * chunk_bytes),
                    chunk < row_chunks && filter < config.layer.filters};
    };
  }
};

// The tiles of one stretch of rows are adjacent blocks, so they find its features in the cache.
template <SparseTiles config>
VICINO_DEVICE void wide_sparse_conv(const ScheduledConvParams& params) {
  constexpr Tile tile = config.tile;
  constexpr u32 across = ceil_div(config.layer.filters, tile.n);
  static_assert(schedule_threads % tile.m == 0);
  __shared__ TileTaps<config> taps;
  __shared__ int entries[tile.m];
  const int first_position = blockIdx.x / across * tile.m;
  const int first_filter = blockIdx.x % across * tile.n;
  follow_previous_kernel();
  if (warp_id() == 0) taps.find(params.schedule, first_position);
  for (int i = tile.threads - 1 - threadIdx.x; i < tile.m; i += tile.threads) {
    entries[i] = entry_at(params.schedule, first_position + i);
  }
  __syncthreads();

  const NeighbourLoader<config> neighbours(params, taps, first_position);
  const WeightLoader<config> weights{{}, params, taps, first_filter};
  tile_product<tile>(neighbours, weights, from_lane(taps.steps(), 0)).for_each_run([&](int column) {
    return [epilogue = RowEpilogue<config.layer, 8>(params, first_filter + column)](
               int row, const auto& sums) { epilogue.store(entries[row], sums); };
  });
}

}  // namespace vicino::kernels
