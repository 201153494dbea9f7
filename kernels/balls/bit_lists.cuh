// Turns a warp's bit masks of points into the index lists that a collector takes.
#pragma once

#include "balls/collectors.cuh"
#include "balls/search_params.hpp"
#include "tile/scan.cuh"

namespace vicino::kernels {

inline constexpr int scan_round = 32 * 32;  // points: a bit each, in one word a lane

// Collects in ascending order, until the cap is reached. A lane's bits stand for the points from
// its `first_point` on. `keep(size)` may first drop some of the queue, and returns its new size.
template <int capacity, class Tensors, class Pool, class Keep>
VICINO_DEVICE void collect_bits(const ScanParams<Tensors>& params, const Cloud& cloud,
                                int first_point, u32 bits, int* queue, Pool& pool, Keep keep) {
  if (ballot(bits != 0) == 0) return;
  const int running = warp_running_sum(__popc(bits));
  int place = running - __popc(bits);
  for (int left = from_lane(running, 31); left > 0 && pool.count() < params.search.cap;
       left -= capacity, place -= capacity) {
    for (; bits != 0 && place < capacity; bits &= bits - 1)
      queue[place++] = first_point + __ffs(bits) - 1;
    __syncwarp();
    const int size = min(keep(min(left, capacity)), params.search.cap - pool.count());
    pool.add(params.tensors, Pool::source(params.tensors, cloud), queue, size);
    __syncwarp();
  }
}

}  // namespace vicino::kernels
