// Other libraries' forms of packed batches and of neighbours, as every back end computes them.
#pragma once

#include "checks/reporter.hpp"
#include "index/clouds.hpp"

namespace vicino::kernels {

inline constexpr int packed_threads = 256;

// One or two vectors with each row's cloud. A `Batch` reads them, as a table of `rows` entries.
struct CloudNumbers {
  struct Summary {
    i64 clouds;    // the last number, plus 1
    i64 unsorted;  // it starts as 0
  };

  Batch sides[2];
  Summary* summaries;
  int clouds;    // once the summaries are read
  i64* offsets;  // [cloud][side]

  VICINO_INLINE void check(int side, int row) const {
    const Batch& numbers = sides[side];
    if (row >= numbers.rows) return;
    const i64 cloud = numbers.raw_entry(row);
    if (cloud < (row == 0 ? 0 : numbers.raw_entry(row - 1))) summaries[side].unsorted = 1;
    if (row == numbers.rows - 1) summaries[side].clouds = (cloud < no_index ? cloud : no_index) + 1;
  }

  VICINO_INLINE void find_offset(int side, i64 cloud) const {
    int low = 0;
    for (int high = sides[side].rows; low < high;) {
      const int middle = low + (high - low) / 2;
      sides[side].raw_entry(middle) < cloud ? low = middle + 1 : high = middle;
    }
    offsets[2 * cloud + side] = low;
  }
};

// One or two vectors with each cloud's size, or with its end.
struct CloudSizes {
  Batch sides[2];
  bool are_ends;
  i64* offsets;  // [cloud][side]
};

// Overwrites int32 indices as PointNet++'s kernels do: a short ball repeats its first index, and an
// empty one leaves its row alone, or only marks it.
struct BallFilling {
  const int* found;  // contiguous, of ball_query
  int* indices;
  i64 elements;
  int width;
  bool marks_empty;  // with -1 in its first place

  VICINO_INLINE void fill(i64 i) const {
    const i64 slot = i % width;
    const int index = found[i] >= 0 ? found[i] : found[i - slot];
    if (index >= 0 || (marks_empty && slot == 0)) indices[i] = index;
  }
};

// A search's contiguous results on a packed batch.
struct NeighbourRows {
  static constexpr double far = 1e10;  // other libraries find no point at such a squared distance

  Batch points;
  Batch queries;
  int width;
  const void* indices;
  bool wide_indices;
  const void* squares;  // may be null
  bool double_squares;
  bool drops_own_row;
  int most;      // edges of one query
  i64* offsets;  // of the queries' edges
  void* out;
  Reporter reporter;

  VICINO_INLINE Cloud cloud_for(int query) const {
    return points.cloud(queries.cloud_at(query).id);
  }

  VICINO_INLINE i64 index(int query, int slot) const {
    const i64 at = i64{query} * width + slot;
    if (slot >= width) return -1;
    return wide_indices ? static_cast<const i64*>(indices)[at]
                        : static_cast<const int*>(indices)[at];
  }

  // The neighbour's row in the whole batch. It is -1 for none, and for an index that is out of
  // range.
  VICINO_INLINE int row_at(int query, const Cloud& cloud, int slot) const {
    const i64 at = i64{query} * width + slot;
    const i64 in_cloud = index(query, slot);
    if (in_cloud < 0 || in_cloud >= cloud.size) return -1;
    if (squares != nullptr) {
      const double square = double_squares ? static_cast<const double*>(squares)[at]
                                           : static_cast<const float*>(squares)[at];
      if (square >= far) return -1;
    }
    const int row = cloud.first_row + static_cast<int>(in_cloud);
    return drops_own_row && row == query ? -1 : row;
  }

  // All the queries come first, and then all the neighbours.
  VICINO_INLINE void write_edge(int query, int number, int row) const {
    i64* edge = static_cast<i64*>(out) + offsets[query] + number;
    edge[0] = query;
    edge[offsets[queries.rows]] = row;
  }
};

}  // namespace vicino::kernels
