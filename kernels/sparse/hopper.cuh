// Sparse convolution of many channels on Hopper: persistent blocks, in which one warp group gathers
// rows and starts the weights' copies, and the others multiply by wgmma. A tile has the taps that
// any of its rows has, and each multiplying group skips those that its own rows lack. With split-K,
// a cluster has one tile, and each of its blocks every third tap.
#pragma once

#include "ptx/address.cuh"
#include "ptx/cluster.cuh"
#include "ptx/launch.cuh"
#include "ptx/tma.cuh"
#include "sparse/epilogue.cuh"
#include "tile/multiply.cuh"
#include "tile/ring.cuh"

namespace vicino::kernels {

template <SparseTiles config>
class HopperSparseConv {
  static constexpr SparseLayer layer = config.layer;
  static constexpr Tile tile = config.tile;
  static constexpr u32 across = ceil_div(layer.filters, tile.n);
  static constexpr int tap_steps = ceil_div(layer.channels, tile.k);
  static constexpr int part_rows = tile.m / (tile.threads / 128);  // of a multiplying group
  static constexpr int gathered_rows = tile.m / 4;                 // by one warp
  static constexpr int a_bytes = tile.m * tile.row_bytes();
  static constexpr u32 splits = config.splits();
  static_assert(part_rows % gathered_rows == 0, "a gathering warp serves one multiplying group");

  // Up to 32 taps of a tile, as bits.
  struct Taps {
    int first_position;
    int first_filter;
    int first_tap;
    u32 of_tile;
    u32 of_part;
  };

 public:
  using Stages = Ring<tile.stages, tile.stage_bytes(), tile.b_in_parts()>;

  VICINO_DEVICE HopperSparseConv(const ScheduledConvParams& params, const Stages& stages)
      : params_(params), stages_(stages) {}

  VICINO_DEVICE void gather(int warp) {
    constexpr int held = ceil_div(gathered_rows, 32);
    const int first_row = warp * gathered_rows;
    for_each_tile(first_row, [&](const Taps& taps) {
      // A lane holds its rows' neighbours at the next tap. Those past the end repeat the last.
      const auto look_up = [&](u32 mask) {
        Pack<u32, held> inputs;
        const int* line = params_.schedule.inputs(taps.first_tap + max(__ffs(mask) - 1, 0));
        VICINO_UNROLL
        for (int i = 0; i < held; ++i) {
          const int position = taps.first_position + first_row + 32 * i + lane_id();
          inputs.at[i] = line[min(position, params_.schedule.rows - 1)];
        }
        return inputs;
      };
      auto next = look_up(taps.of_tile);
#pragma unroll 1
      for (u32 mask = taps.of_tile; mask != 0; mask &= mask - 1) {
        const int bit = __ffs(mask) - 1;
        const auto inputs = next;
        next = look_up(mask & (mask - 1));
#pragma unroll 1
        for (int step = 0; step < tap_steps; ++step) {
          stages_.fill_together([&](u32 to, Barrier full) {
            if (warp == 0 && elect_lane()) {
              full.arrive_expecting(tile.stage_bytes() - a_bytes);
              const int tap = params_.weight_tap(taps.first_tap + bit);
              load_box(to + a_bytes, params_.weight_map, {step * tile.k, tap, taps.first_filter, 0},
                       full);
            }
            __syncwarp();
            if ((taps.of_part >> bit & 1) != 0)
              copy_rows(to + first_row * tile.row_bytes(), inputs.at, step);
          });
        }
      }
    });
    ChunkCopy::commit();
    ChunkCopy::wait<0>();
  }

  VICINO_DEVICE void multiply_and_store(int group, Barrier arrived) {
    Sums<tile, false> sums;
    int entries[2 * sums.down];
    for_each_tile(group * part_rows, [&](const Taps& taps) {
      if (taps.first_tap == 0) {
        sums.apply([](int, int, float) { return 0.0F; });
        VICINO_UNROLL
        for (int i = 0; i < 2 * sums.down; ++i) {
          entries[i] = entry_at(params_.schedule, taps.first_position + sums.row(i));
        }
      }
#pragma unroll 1
      for (u32 mask = taps.of_tile; mask != 0; mask &= mask - 1) {
#pragma unroll 1
        for (int step = 0; step < tap_steps; ++step) {
          const u32 stage = stages_.take();
          if ((taps.of_part & mask & -mask) != 0) multiply_stage(sums, stage);
          stages_.release();
        }
      }
      if (taps.first_tap + 32 < layer.taps) return;
      if constexpr (splits > 1) add_splits(sums, arrived);
      if (blockIdx.x % splits == 0) store(sums, entries, taps.first_filter);
    });
  }

 private:
  VICINO_DEVICE static void multiply_stage(Sums<tile, false>& sums, u32 stage) {
    const InShared<tile> rows{stage}, weights{stage + a_bytes};
    if constexpr (tile.b_in_parts()) {
      const InShared<tile> low{weights.address + tile.n * tile.row_bytes()};
      multiply_by_parts<tile.slices()>(sums, rows, weights, low);
    } else {
      publish_to_tma();
      multiply(sums, rows, weights);
      wait_for_multiplies<0>(sums);
    }
  }

  // A thread sends its sums to the first block's thread of the same number, which adds them in
  // order.
  VICINO_DEVICE static void add_splits(Sums<tile, false>& sums, Barrier arrived) {
    using Fragment = Pack<float, 4>;
    constexpr u32 count = tile.n / 8;
    const auto inbox = [](u32 split, int j) {
      return dynamic_shared() + tile.shared_bytes() +
             (((split - 1) * count + j) * tile.threads + threadIdx.x) * sizeof(Fragment);
    };
    wait_for_cluster();
    if (const u32 split = blockIdx.x % splits; split > 0) {
      VICINO_UNROLL
      for (int j = 0; j < count; ++j)
        send_to_block(0, inbox(split, j), bit_cast<Fragment>(sums.fragments[0][j]), arrived);
      return;
    }
    arrived.wait(0);
    VICINO_UNROLL
    for (int n = 0; n < (splits - 1) * count; ++n) {
      const Fragment more = shared_at<Fragment>(inbox(1 + n / count, n % count));
      VICINO_UNROLL
      for (int i = 0; i < 4; ++i) sums.fragments[0][n % count][i] += more.at[i];
    }
  }

  // Tiles come heaviest first, so blocks take them back and forth. The next one's masks are loaded
  // while this one runs.
  template <class Visit>
  VICINO_DEVICE void for_each_tile(int own_row, Visit visit) const {
    const Schedule& schedule = params_.schedule;
    const auto tile_in = [](u32 turn) {
      const u32 blocks = gridDim.x / splits, block = blockIdx.x / splits;
      return turn * blocks + (turn % 2 == 0 ? block : blocks - 1 - block);
    };
    const auto load_masks = [&](u32 number, int word) -> u32 {
      const int group = number / across * (tile.m / group_rows) + lane_id();
      const bool exists = lane_id() < tile.m / group_rows && group < schedule.groups();
      return exists ? schedule.masks(word)[group] : 0;
    };
    static_assert(splits == 1 || splits == 3);
    const u32 own_taps = splits == 1 ? ~0U : 0x49249249U << blockIdx.x % splits;
    u32 next = load_masks(tile_in(0), 0);
#pragma unroll 1
    for (u32 turn = 0; tile_in(turn) / across * tile.m < schedule.rows; ++turn) {
      const u32 number = tile_in(turn);
#pragma unroll 1
      for (int first_tap = 0; first_tap < layer.taps; first_tap += 32) {
        const u32 masks = next & own_taps & ~0U >> max(0, first_tap + 32 - layer.taps);
        const bool last = first_tap + 32 >= layer.taps;
        next = last ? load_masks(tile_in(turn + 1), 0) : load_masks(number, first_tap / 32 + 1);
        const bool in_part = lane_id() * group_rows / part_rows == own_row / part_rows;
        visit(Taps{.first_position = static_cast<int>(number / across * tile.m),
                   .first_filter = static_cast<int>(number % across * tile.n),
                   .first_tap = first_tap,
                   .of_tile = warp_or(masks),
                   .of_part = warp_or(in_part ? masks : 0)});
      }
    }
  }

  // A missing neighbour reads as zeros.
  VICINO_DEVICE void copy_rows(u32 to, const u32* inputs, int step) const {
    constexpr int row_chunks = layer.chunks_of(layer.channels);
    constexpr u32 width = tile.row_chunks();
    const u32 chunk = step * width + lane_id() % width;
    const u32 rows = row_chunks % width == 0 || chunk < row_chunks ? params_.inputs : 0;
    const void* start = static_cast<const uint4*>(params_.features) + chunk;
    VICINO_UNROLL
    for (int first = 0; first < gathered_rows; first += 32 / width) {
      const u32 input = from_lane(inputs[first / 32], first % 32 + lane_id() / width);
      const u32 offset = swizzled(first % 8 + lane_id() / width, lane_id() % width, width);
      ChunkCopy{}.start(to + first / 8 * 8 * tile.row_bytes() + offset,
                        global_row(start, input, row_chunks * chunk_bytes), input < rows);
    }
  }

  template <class Part>
  VICINO_DEVICE void store(const Part& sums, const int* entries, int first_filter) const {
    VICINO_UNROLL
    for (int j = 0; j < Part::across; j += 4) {
      const RowEpilogue<layer, 8> epilogue(params_, first_filter + 8 * j + lane_id() % 4 * 8);
      VICINO_UNROLL
      for (int i = 0; i < 2 * Part::down; ++i) {
        if constexpr (layer.finish.bias || layer.finish.affine || layer.finish.residual ||
                      layer.finish.activation > Nonlinearity::relu) {
          epilogue.store(entries[i],
                         bit_cast<Pack<float, 8>>(sums.template pairs<float, true>(i, j)));
        } else {
          // Rounding first gives the same result, and halves the exchanges between lanes.
          using T = Stored<layer.type>;
          const auto rounded = bit_cast<Pack<T, 8>>(sums.template pairs<T, true>(i, j));
          Pack<float, 8> values;
          VICINO_UNROLL
          for (int c = 0; c < 8; ++c) values.at[c] = widen(rounded.at[c]);
          epilogue.store(entries[i], values);
        }
      }
    }
  }

  const ScheduledConvParams& params_;
  Stages stages_;
};

template <SparseTiles config>
VICINO_DEVICE void hopper_sparse_conv(const ScheduledConvParams& params) {
  using Conv = HopperSparseConv<config>;
  constexpr int multiplying_warps = config.tile.threads / 32;
  static_assert(schedule_threads % config.tile.m == 0);
  __shared__ u64 barriers[2 * config.tile.stages + 1];
  const Barrier arrived{static_cast<u32>(__cvta_generic_to_shared(barriers))};  // the other splits
  const typename Conv::Stages stages(dynamic_shared(), arrived.address + sizeof(u64));
  const int warp = warp_id();
  if (warp == multiplying_warps) {
    stages.init(multiplying_warps, gathering_threads + 1);
    if (config.splits() > 1 && lane_id() == 0) {
      arrived.init(1);
      if (blockIdx.x % config.splits() == 0) arrived.arrive_expecting(config.inbox_bytes());
    }
    publish_to_tma();
    if (lane_id() == 0) prefetch_map(params.weight_map);
  }
  __syncthreads();
  if constexpr (config.splits() > 1) join_cluster();
  follow_previous_kernel();
  Conv conv(params, stages);
  if (warp >= multiplying_warps) return conv.gather(warp - multiplying_warps);
  conv.multiply_and_store(warp / 4, arrived);
}

}  // namespace vicino::kernels
