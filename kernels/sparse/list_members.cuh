// Lists each voxel's lowest rows in one pass, with no sort.
//
// A row goes down its voxel's list, and at each slot an atomic minimum leaves the lower of two rows
// there, while the other goes on. Every row passes slot 0, so that ends with the lowest. All the
// others pass slot 1, and so on: the list comes out sorted in whatever order the threads run. As an
// unsigned number, the padding -1 is above every row.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/members.hpp"

namespace vicino::kernels {

template <int>
VICINO_DEVICE void list_members(const ListingParams& params) {
  constexpr u32 vacant = ~0U;
  for_each_index(params.voxel_of.rows, [&](i64 own_row) {
    const int voxel = params.voxel_of.checked(own_row, params.reporter);
    if (voxel < 0) return;
    u32* list = params.members + i64{voxel} * params.most;
    volatile u32* slots = list;
    auto row = static_cast<u32>(own_row);
    for (int slot = 0; slot < params.most; ++slot) {
      // A list always rises, and its slots only fall. So in a crowded voxel, a row may leap to just
      // after any slot that holds a lower one.
      if (slot % 8 == 2) {
        for (int step = params.most - slot; step > 0; step /= 4) {
          if (slots[slot + step - 1] < row) slot += step;
          if (slot + step / 4 > params.most) break;
        }
        if (slot == params.most) return;
      }
      const u32 held = atomicMin(list + slot, row);
      if (held == vacant) {
        if (params.counts != nullptr) atomicAdd(params.counts + voxel, 1);
        return;
      }
      row = max(row, held);
    }
  });
}

}  // namespace vicino::kernels
