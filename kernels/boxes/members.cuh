// box_members. A warp takes one box and goes through its cloud in order, so lists come out sorted.
#pragma once

#include "boxes/members_params.hpp"
#include "ptx/launch.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <CoordinateTypes types>
VICINO_DEVICE void list_box_members(const BoxMembersParams& params) {
  using Scalar = Stored<types.scalar()>;
  constexpr int in_flight = 8;  // points for each lane
  const Clouds& points = params.batch.points;
  const int row = blockIdx.x * (box_member_threads / 32) + warp_id();
  follow_previous_kernel(params);
  if (row >= params.batch.boxes.batch.rows) return;
  const Cloud boxes = params.batch.boxes.batch.cloud_at(row);
  if (!boxes.holds(row)) return;
  const Cloud cloud = points.batch.cloud(boxes.id);
  const DividedBox<Scalar> box(params, types.queries, boxes, row);

  for (int first = 0; first < cloud.size; first += 32 * in_flight) {
    Point<Scalar> loaded[in_flight];
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      loaded[i] = points.point<Scalar, Stored<types.points>>(
          cloud, cloud.first_row + first + 32 * i + lane_id());
    }
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int cell = box.cell_of(loaded[i]);
      if (ballot(cell >= 0) == 0) continue;
      const u32 peers = lanes_with(cell);
      const i64 list = i64{row} * params.cells() + cell;
      const int among_peers = count_bits(peers & lanes_below());
      int slot = 0;
      if (cell >= 0 && among_peers == 0) slot = atomicAdd(params.counts + list, count_bits(peers));
      slot = from_lane(slot, lowest_bit(peers)) + among_peers;
      if (cell >= 0 && slot < params.most)
        params.members[list * params.most + slot] = cloud.first_row + first + 32 * i + lane_id();
    }
  }
}

}  // namespace vicino::kernels
