// What the host and the device agree on for ball pooling.
#pragma once

#include "points/grid.hpp"

namespace vicino::kernels {

enum class Reduction { max, min, sum, mean };

inline constexpr int queue_capacity = 256;  // neighbours that a warp collects before pooling them
inline constexpr int max_queued_cap = queue_capacity / 2;
inline constexpr int no_cap = 0x7fffffff;

// How a warp reads feature rows. A lane holds up to 16 bytes of a row, so a warp covers a slice of
// up to 512 bytes, or several short rows at once. Each slice of a longer row has its own blocks.
struct RowConfig {
  Type type;
  Reduction reduction;
  int channels;
  int vector;     // adjacent channels that one load reads
  bool dense;     // strides are (channels, 1)
  int in_flight;  // rows that a lane loads before it uses the first

  VICINO_INLINE constexpr int vectors() const { return channels / vector; }

  VICINO_INLINE constexpr int lanes_per_row() const {
    int lanes = 1;
    while (lanes < 32 && lanes < vectors()) lanes *= 2;
    return lanes;
  }

  VICINO_INLINE constexpr int vectors_per_lane() const {
    return clamp(ceil_div(vectors(), 32), 1, 16 / (vector * size_of(type)));
  }

  VICINO_INLINE constexpr int slice_channels() const {
    return lanes_per_row() * vectors_per_lane() * vector;
  }

  VICINO_INLINE constexpr int slices() const { return ceil_div(channels, slice_channels()); }
  bool operator==(const RowConfig&) const = default;
};

struct ScanConfig {
  CoordinateTypes coordinates;
  RowConfig rows;
  bool dense_points;  // strides are (3, 1)
  int warps;
  int queries_per_warp;
  int in_flight;  // points that a lane loads before it tests the first; divides 32

  bool operator==(const ScanConfig&) const = default;
};

// How the grid kernel finds the lowest indices under a cap.
enum class CapMethod {
  none,
  in_queue,   // in one traversal; for caps up to max_queued_cap
  recounting  // by traversing the ball several times
};

struct GridConfig {
  CoordinateTypes coordinates;
  RowConfig rows;
  CapMethod cap;
  int warps;
  int resident_blocks;  // on one multiprocessor; limits the registers
  int in_flight;        // candidates that a lane loads before it tests the first; at most 4

  bool operator==(const GridConfig&) const = default;
};

struct PoolParams {
  Clouds points;  // a search of the grid reads only the batch
  Clouds queries;
  Rows features;
  double limit;  // the greatest squared distance in the ball; exact in the coordinates' type
  int cap;
  void* values;
  int* counts;  // may be null
};

struct GridPoolParams {
  PoolParams pool;
  GridLookup grid;
  const void* sorted_points;
  const void* sorted_queries;  // null if queries are taken as they come
  int queries_per_block;       // at most 32
  int piece;                   // candidates in one piece of a split query
};

}  // namespace vicino::kernels
