// The lowest points in each cell of a grid that divides a box, as every back end sees it.
#pragma once

#include "boxes/inside_params.hpp"

namespace vicino::kernels {

inline constexpr int box_member_threads = 128;

struct BoxMembersParams {
  PointsAndBoxes batch;
  Strided rotations;  // if there are any: for each box, the 3 x 3 matrix whose columns are its axes
  int round_axes;
  int grid[3];
  bool clamps_axes;
  int most;                // points a cell
  int* members = nullptr;  // they start as -1
  int* counts = nullptr;   // they start as 0

  VICINO_INLINE int cells() const { return grid[0] * grid[1] * grid[2]; }
};

// One box of such a call.
template <class T>
struct DividedBox {
  const BoxMembersParams& params;
  BoxFrame<T> frame;
  T rotation[9]{};

  VICINO_INLINE DividedBox(const BoxMembersParams& params, Type type, const Cloud& boxes, int row)
      : params(params), frame(params.batch.frame<T>(type, boxes, row - boxes.first_row)) {
    if (params.rotations.data == nullptr) return;
    VICINO_UNROLL
    for (int i = 0; i < 9; ++i) rotation[i] = CuboidRows::number<T>(params.rotations, type, row, i);
  }

  VICINO_INLINE Point<T> local(const Point<T>& point) const {
    if (params.rotations.data == nullptr) return frame.local(point);
    const T dx = point.x - frame.centre.x;
    const T dy = point.y - frame.centre.y;
    const T dz = point.z - frame.centre.z;
    const T* r = rotation;
    return {dx * r[0] + dy * r[3] + dz * r[6], dx * r[1] + dy * r[4] + dz * r[7],
            dx * r[2] + dy * r[5] + dz * r[8]};
  }

  // -1 for a point outside. The last axis is the fastest.
  VICINO_INLINE int cell_of(const Point<T>& point) const {
    const Point<T> at = local(point);
    const Point<T>& half = frame.half;
    if (!frame.holds(at)) return -1;
    if (params.round_axes > 0 &&
        squared_length(params.round_axes == 3 ? at.x : 0, at.y, at.z) > half.z * half.z)
      return -1;
    if (params.cells() == 1) return 0;
    const auto margin = static_cast<T>(params.batch.margin);
    const auto along = [&](int axis, T coordinate, T reach) {
      const int cells = params.grid[axis];
      const T cell = (coordinate + reach) / (2 * reach / static_cast<T>(cells));
      return cell > 0 ? static_cast<int>(lesser(cell, static_cast<T>(cells - params.clamps_axes)))
                      : 0;
    };
    const int line =
        along(0, at.x, half.x - margin) * params.grid[1] + along(1, at.y, half.y - margin);
    return clamp(line * params.grid[2] + along(2, at.z, half.z), 0, params.cells() - 1);
  }
};

}  // namespace vicino::kernels
