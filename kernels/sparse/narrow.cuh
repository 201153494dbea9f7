// Sparse convolution of few channels, which is bound by its gathers. A block keeps all the weights
// of tile.n filters in shared memory. Each warp takes a group of rows at a time, skips the taps
// that none of them has, and loads the neighbours of tile.stages taps straight into mma fragments.
//
// A lane reads 16 adjacent bytes of a row, and of a filter, where mma expects two of every eight
// channels. That only reorders the terms of each sum.
#pragma once

#include "ptx/address.cuh"
#include "ptx/launch.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"
#include "sparse/epilogue.cuh"

namespace vicino::kernels {

template <SparseTiles config>
class NarrowConv {
  static constexpr SparseLayer layer = config.layer;
  static constexpr Tile tile = config.tile;
  static constexpr int row_chunks = layer.chunks_of(layer.channels);
  static constexpr int slab_chunks = tile.k == 16 ? 2 : 4;  // that four lanes read at once
  static constexpr int slabs = tile.row_chunks() / slab_chunks;
  static constexpr int run = tile.n == 16 ? 4 : 8;  // adjacent filters that a lane stores
  static constexpr int in_flight = tile.stages;
  static constexpr int slab_bytes = tile.n * slab_chunks * chunk_bytes;

  using Piece = Pack<u32, slab_chunks>;
  using Sums = float[tile.n / 8][4];

  // This lane's two rows' neighbours, at the next few taps.
  struct Neighbours {
    u32 inputs[in_flight][2];
  };

 public:
  VICINO_DEVICE explicit NarrowConv(const ScheduledConvParams& params) : params_(params) {}

  // As [tap][slab][column], with filters interleaved so that each lane's sums form runs.
  VICINO_DEVICE void load_weights() const {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < tile.n * layer.taps * tile.row_chunks(); i += tile.threads) {
      const u32 chunk = i % tile.row_chunks();
      const u32 tap = i / tile.row_chunks() % layer.taps;
      const u32 column = i / (tile.row_chunks() * layer.taps);
      const u32 filter = blockIdx.y * tile.n + column / (4 * run) * (4 * run) +
                         column / 2 % 4 * run + column / 8 % (run / 2) * 2 + column % 2;
      const u32 to = dynamic_shared() + (tap * slabs + chunk / slab_chunks) * slab_bytes +
                     (column * slab_chunks + chunk % slab_chunks) * chunk_bytes;
      const i64 from = (i64{filter} * layer.taps + params_.weight_tap(tap)) * row_chunks + chunk;
      copy_chunk(to, static_cast<const uint4*>(params_.weight) + from,
                 filter < layer.filters && chunk < row_chunks);
    }
    ChunkCopy::commit();
  }

  VICINO_DEVICE void convolve(int group, u32 first_mask) const {
    const Schedule& schedule = params_.schedule;
    const int position = group * group_rows + lane_id() / 4;
    const int entries[2]{entry_at(schedule, position), entry_at(schedule, position + 8)};
    Sums sums = {};
#pragma unroll 1
    for (int first_tap = 0; first_tap < layer.taps; first_tap += 32) {
      u32 mask = first_tap == 0 ? first_mask : schedule.masks(first_tap / 32)[group];
      mask &= ~0U >> max(0, first_tap + 32 - layer.taps);
      u32 unseen = mask;
      Neighbours next = look_up(position, first_tap, unseen);
#pragma unroll 1
      while (mask != 0) {
        Piece rows[in_flight][2][slabs];
        gather(next, rows);
        next = look_up(position, first_tap, unseen);
        VICINO_UNROLL
        for (int i = 0; i < in_flight; ++i, mask &= mask - 1) {
          if (mask != 0) multiply(sums, rows[i], first_tap + __ffs(mask) - 1);
        }
      }
    }
    store(sums, entries);
  }

 private:
  // Takes the lowest taps out of `mask`.
  VICINO_DEVICE Neighbours look_up(int position, int first_tap, u32& mask) const {
    const Schedule& schedule = params_.schedule;
    const int* mine = schedule.inputs(first_tap) + position;
    Neighbours found;
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i, mask &= mask - 1) {
      const auto* at =
          static_cast<const u32*>(global_row(mine, __ffs(mask) - 1, 4U * schedule.stride));
      VICINO_UNROLL
      for (int half = 0; half < 2; ++half) {
        found.inputs[i][half] =
            mask != 0 && position + 8 * half < schedule.rows ? at[8 * half] : no_row;
      }
    }
    return found;
  }

  VICINO_DEVICE void gather(const Neighbours& neighbours,
                            Piece (&rows)[in_flight][2][slabs]) const {
    const void* start = static_cast<const Piece*>(params_.features) + lane_id() % 4;
    VICINO_UNROLL
    for (int i = 0; i < 2 * in_flight; ++i) {
      const u32 input = neighbours.inputs[i / 2][i % 2];
      const auto* row =
          static_cast<const Piece*>(global_row(start, input, row_chunks * chunk_bytes));
      VICINO_UNROLL
      for (int slab = 0; slab < slabs; ++slab) {
        const bool in_row = row_chunks == tile.row_chunks() ||
                            (4 * slab + lane_id() % 4) * sizeof(Piece) < row_chunks * chunk_bytes;
        rows[i / 2][i % 2][slab] = {};
        if (input < params_.inputs && in_row) rows[i / 2][i % 2][slab] = row[4 * slab];
      }
    }
  }

  VICINO_DEVICE static void multiply(Sums& sums, const Piece (&rows)[2][slabs], int tap) {
    const u32 weights = dynamic_shared() + tap * slabs * slab_bytes + lane_id() * sizeof(Piece);
    VICINO_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      VICINO_UNROLL
      for (int j = 0; j < tile.n / 8; ++j) {
        const auto b = shared_at<Piece>(weights + slab * slab_bytes + j * 32 * sizeof(Piece));
        VICINO_UNROLL
        for (int w = 0; w < slab_chunks; w += 2) {
          const u32 a[4]{rows[0][slab].at[w], rows[1][slab].at[w], rows[0][slab].at[w + 1],
                         rows[1][slab].at[w + 1]};
          mma<Stored<layer.type>>(sums[j], a, b.at[w], b.at[w + 1]);
        }
      }
    }
  }

  VICINO_DEVICE void store(const Sums& sums, const int (&entries)[2]) const {
    VICINO_UNROLL
    for (int j = 0; j < tile.n / 8; j += run / 2) {
      const RowEpilogue<layer, run> epilogue(params_,
                                             blockIdx.y * tile.n + 8 * j + lane_id() % 4 * run);
      VICINO_UNROLL
      for (int half = 0; half < 2; ++half) {
        Pack<float, run> values;
        VICINO_UNROLL
        for (int i = 0; i < run; ++i) values.at[i] = sums[j + i / 2][2 * half + i % 2];
        epilogue.store(entries[half], values);
      }
    }
  }

  const ScheduledConvParams& params_;
};

// Blocks take the groups in turn, and a block's warps draw from its share.
template <SparseTiles config>
VICINO_DEVICE void narrow_sparse_conv(const ScheduledConvParams& params) {
  __shared__ u32 drawn;
  if (threadIdx.x == 0) drawn = config.tile.threads / 32;
  const NarrowConv<config> conv(params);
  const int groups = params.schedule.groups();
  const auto mask_of = [&](int group) {
    return group < groups ? params.schedule.masks(0)[group] : 0;
  };
  follow_previous_kernel();
  int group = warp_id() * gridDim.x + blockIdx.x;
  u32 mask = mask_of(group);
  conv.load_weights();
  ChunkCopy::wait<0>();
  __syncthreads();
  while (group < groups) {
    conv.convolve(group, mask);
    group = from_lane(lane_id() == 0 ? atomicInc(&drawn, no_entry) : 0, 0) * gridDim.x + blockIdx.x;
    mask = mask_of(group);
  }
}

}  // namespace vicino::kernels
