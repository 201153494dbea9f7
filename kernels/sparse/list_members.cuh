// Lists each voxel's lowest rows in one pass, with no sort.
//
// A row goes down its voxel's list, and at each slot an atomic minimum leaves the lower of two rows
// there, while the other goes on. The lowest row ends in slot 0. So the next lowest passes on to
// slot 1 and ends there, and so on, in whatever order the threads run. That still holds if a row
// skips as many slots as it knows of lower rows. As an unsigned number, -1 is above every row.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "ptx/word.hpp"
#include "sparse/members.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void list_members(const ListingParams& params) {
  constexpr u32 vacant = ~0U;
  constexpr int steps_between_leaps = 4;
  u32 row = blockIdx.x * threads + threadIdx.x;
  follow_previous_kernel();
  const int voxel = row < params.voxel_of.rows ? params.voxel_of.checked(row, params.reporter) : -1;
  int slot = count_bits(lanes_with(voxel) & lanes_below());
  if (voxel < 0) return;
  u32* list = params.members + i64{voxel} * params.most;
  volatile u32* slots = list;
  for (int step = 1; slot < params.most; ++slot, ++step) {
    const u32 held = atomicMin(list + slot, row);
    if (held == vacant) {
      if (params.counts != nullptr) atomicAdd(params.counts + voxel, 1);
      return;
    }
    row = max(row, held);
    if (step % steps_between_leaps != 2) continue;
    // A slot that holds a lower row shows that there are more lower rows than slots before it.
    constexpr int probes = 8;
    const int first = slot;
    const int rest = params.most - 1 - first;
    u32 probed[probes];
    VICINO_UNROLL
    for (int i = 0; i < probes; ++i) probed[i] = slots[first + (i64{rest} * (i + 1)) / probes];
    VICINO_UNROLL
    for (int i = 0; i < probes; ++i) {
      if (probed[i] < row) slot = first + (i64{rest} * (i + 1)) / probes;
    }
  }
}

}  // namespace vicino::kernels
