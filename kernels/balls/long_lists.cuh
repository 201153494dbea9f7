// Writes radius_search's long lists, each by one block. Its warps mark the ball's points in a
// bitmap, for one window of indices at a time, and reading that out gives them in order.
#pragma once

#include "balls/ball_walk.cuh"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

template <LongListConfig config>
VICINO_DEVICE void list_one(const GridParams<ListTensors>& params, int row) {
  constexpr CoordinateTypes types = config.coordinates;
  using Scalar = Stored<types.scalar()>;
  using Words = Pack<u32, 8>;
  constexpr int warps = long_list_threads / 32;
  constexpr int bits_each = 8 * sizeof(Words);
  constexpr int window = bits_each * long_list_threads;
  __shared__ Words marks[long_list_threads];
  __shared__ Ball<Scalar> ball;
  __shared__ int candidates;
  __shared__ int sums[warps];

  const SearchParams& search = params.search;
  __syncthreads();
  if (threadIdx.x == 0) {
    const Cloud query_cloud = search.queries.batch.cloud_at(row);
    const Record<Scalar> query{
        search.queries.point<Scalar, Stored<types.queries>>(query_cloud, row), row};
    candidates = ball.look_up(params.grid.lookup, query, search.points.batch.cloud(query_cloud.id),
                              search.limit);
  }
  marks[threadIdx.x] = {};
  __syncthreads();

  const int share = ceil_div(candidates, warps);
  const int begin = warp_id() * share;
  int* list = params.tensors.indices + params.tensors.offsets[row];
  for (int first = 0; first < ball.cloud_size; first += window) {
    BallWalk<FurtherAxes<types, config.wide>, 4> walk(search, ball, params.grid, begin,
                                                      min(begin + share, candidates));
    while (!walk.done()) {
      walk.step(min(first + window, ball.cloud_size), [&](bool hit, int index) {
        if (hit && index >= first) atomicOr(marks[0].at + (index - first) / 32, 1U << index % 32);
      });
    }
    __syncthreads();
    const Words mine = marks[threadIdx.x];
    marks[threadIdx.x] = {};
    int count = 0;
    for (const u32 word : mine.at) count += __popc(word);
    const BlockSum sum = block_sum(count, sums);
    int* next = list + sum.before;
    VICINO_UNROLL
    for (int i = 0; i < bits_each / 32; ++i) {
      for (u32 word = mine.at[i]; word != 0; word &= word - 1) {
        *next++ = first + threadIdx.x * bits_each + 32 * i + __ffs(word) - 1;
      }
    }
    list += sum.total;
  }
}

template <LongListConfig config>
VICINO_DEVICE void list_long(const GridParams<ListTensors>& params) {
  follow_previous_kernel();
  const int rows = params.search.queries.batch.rows;
  for (int first = blockIdx.x; first < rows; first += 32 * gridDim.x) {
    const int mine = first + lane_id() * gridDim.x;
    for (u32 left = ballot(mine < rows && params.tensors.leaves_out(mine)); left != 0;
         left &= left - 1) {
      list_one<config>(params, from_lane(mine, __ffs(left) - 1));
    }
  }
}

}  // namespace vicino::kernels
