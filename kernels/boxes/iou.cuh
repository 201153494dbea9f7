// box_iou. A block writes zeros to its tile while it tests the boxes' discs, and queues the few
// pairs whose discs meet. It then measures those with full warps.
#pragma once

#include "boxes/iou_params.hpp"
#include "ptx/launch.cuh"
#include "ptx/word.hpp"

namespace vicino::kernels {

template <CoordinateTypes types>
VICINO_DEVICE auto overlap_at(const IouParams& params, int row, int column) {
  using Scalar = Stored<types.scalar()>;
  return params.overlap.of(CuboidRows{params.a, types.points}.at<Scalar>(row),
                           CuboidRows{params.b, types.queries}.at<Scalar>(column));
}

template <CoordinateTypes types>
VICINO_DEVICE void overlap_pairs(const IouParams& params) {
  for_each_index(params.rows, [&](i64 row) {
    static_cast<Stored<types.scalar()>*>(params.out)[row] = overlap_at<types>(params, row, row);
  });
}

template <CoordinateTypes types>
VICINO_DEVICE void overlap_tiles(const IouParams& params) {
  using Scalar = Stored<types.scalar()>;
  __shared__ Disc discs[iou_tile_columns + iou_tile_rows];
  __shared__ u16 queue[iou_threads * iou_turns];
  __shared__ int queued;
  static_assert(iou_tile_rows * iou_tile_columns <= 1 << 16);

  const u32 across = ceil_div(params.columns, params.tile_columns);
  const int first_row = blockIdx.x / across * params.tile_rows;
  const int first_column = blockIdx.x % across * params.tile_columns;
  const int rows = min(params.tile_rows, params.rows - first_row);
  const int columns = min(params.tile_columns, params.columns - first_column);
  Scalar* tile = static_cast<Scalar*>(params.out) + i64{first_row} * params.columns + first_column;
  if (threadIdx.x == 0) queued = 0;
  follow_previous_kernel();
  for (int i = threadIdx.x; i < columns + rows; i += iou_threads) {
    const Cuboid<Scalar> box =
        i < columns ? CuboidRows{params.b, types.queries}.at<Scalar>(first_column + i)
                    : CuboidRows{params.a, types.points}.at<Scalar>(first_row + i - columns);
    discs[i] = box.disc(params.overlap.counts(box));
  }
  __syncthreads();

  // A thread keeps its column. If the tile is narrow, the block covers several rows in each turn.
  const int step = iou_threads / columns;
  const int column = threadIdx.x % columns;
  const int top = threadIdx.x / columns;
  const Disc disc = discs[column];
  u32 near = 0;
  if (top < step) {
    Scalar* out = tile + i64{top} * params.columns + column;
    u32 bit = 1;
#pragma unroll 4
    for (int row = top; row < rows; row += step, bit <<= 1, out += i64{step} * params.columns) {
      *out = 0;
      if (disc.meets(discs[columns + row])) near |= bit;
    }
  }
  int place = near == 0 ? 0 : atomicAdd(&queued, count_bits(near));
  for (; near != 0; near &= near - 1)
    queue[place++] = (top + step * lowest_bit(near)) * iou_tile_columns + column;
  __syncthreads();

  for (int i = threadIdx.x; i < queued; i += iou_threads) {
    const int down = queue[i] / iou_tile_columns;
    const int right = queue[i] % iou_tile_columns;
    tile[i64{down} * params.columns + right] =
        overlap_at<types>(params, first_row + down, first_column + right);
  }
}

}  // namespace vicino::kernels
