// What the host and the device agree on for a search of balls, whatever is collected from them.
#pragma once

#include "points/collector_params.hpp"
#include "points/grid.hpp"

namespace vicino::kernels {

inline constexpr int queue_capacity = 256;  // neighbours that a warp lists before collecting them
inline constexpr int max_queued_cap = queue_capacity / 2;
inline constexpr int no_cap = 0x7fffffff;

struct ScanConfig {
  CoordinateTypes coordinates;
  CollectorConfig collector;
  bool dense_points;  // strides are (3, 1)
  int warps;
  int queries_per_warp;
  int in_flight;  // points that a lane loads before it tests the first; divides 32

  bool operator==(const ScanConfig&) const = default;
};

// How the grid kernel finds the lowest indices under a cap.
enum class CapMethod {
  none,
  in_queue,    // in one traversal; for caps up to max_queued_cap
  recounting,  // by traversing the ball several times
  in_order     // for any cap or none, and the collector gets them in ascending order
};

struct GridConfig {
  CoordinateTypes coordinates;
  CollectorConfig collector;
  CapMethod cap;
  int warps;
  int resident_blocks;  // on one multiprocessor; limits the registers
  int in_flight;        // candidates that a lane loads before it tests the first; at most 4

  bool operator==(const GridConfig&) const = default;
};

struct SearchParams {
  Clouds points;
  Clouds queries;
  double limit;  // the greatest squared distance in the ball; exact in the coordinates' type
  int cap;
};

template <class Job>
struct ScanParams {
  SearchParams search;
  Job job;
};

struct GridAccess {
  GridLookup lookup;
  const void* sorted_points;
  const void* sorted_queries;  // null if queries are taken as they come
  int queries_per_block;       // at most 32
  int piece;                   // candidates in one piece of a split query
};

template <class Job>
struct GridParams {
  SearchParams search;
  Job job;
  GridAccess grid;
};

}  // namespace vicino::kernels
