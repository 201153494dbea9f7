// The first points within a radius, among those of a window of a dense table.
#pragma once

#include "checks/reporter.hpp"
#include "index/clouds.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

inline constexpr int window_query_threads = 128;

struct WindowQueryParams {
  Strided points, queries;
  SiteRows sites;  // of the queries; their bounds are the table's shape
  const int* table;
  int clouds;
  int point_count;
  int reach[3];
  float limit;  // the greatest squared distance
  int most;
  int* out = nullptr;
  Reporter reporter{};

  VICINO_INLINE int side(int axis) const { return 2 * reach[axis] + 1; }
  VICINO_INLINE int taps() const { return side(0) * side(1) * side(2); }

  // The table's entry at a step from the window's corner, or -1 outside the table.
  VICINO_INLINE int entry(const Site& centre, int i, int j, int k) const {
    const i64 cell[3]{i64{centre.cell[0]} + i - reach[0], i64{centre.cell[1]} + j - reach[1],
                      i64{centre.cell[2]} + k - reach[2]};
    if (centre.cloud < 0 || centre.cloud >= clouds) return -1;
    i64 place = centre.cloud;
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      if (cell[axis] < 0 || cell[axis] >= sites.bounds.end[axis]) return -1;
      place = place * sites.bounds.end[axis] + cell[axis];
    }
    return table[place];
  }

  VICINO_INLINE bool is_near(int query, int row) const {
    if (row < 0 || row >= point_count) return false;
    const auto at = [](const Strided& rows, int i) {
      return Point<float>{rows.at<float>(i, 0), rows.at<float>(i, 1), rows.at<float>(i, 2)};
    };
    return squared_distance(at(points, row), at(queries, query)) <= limit;
  }
};

}  // namespace vicino::kernels
