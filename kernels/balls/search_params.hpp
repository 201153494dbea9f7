// The configurations and parameters of the ball searches, for any collector.
#pragma once

#include "balls/collector_params.hpp"
#include "index/sort_params.hpp"

namespace vicino::kernels {

inline constexpr int queue_capacity = 256;  // neighbours that a warp lists before collecting them
inline constexpr int long_queue_capacity = 1024;  // for caps above half of that
inline constexpr int grid_crowd = 512;            // a fuller bucket is worth sorting by row
inline constexpr int no_cap = 0x7fffffff;

struct ScanConfig {
  CoordinateTypes coordinates;
  CollectorConfig collector;
  bool dense_points;  // three axes, with strides (3, 1)
  bool wide;
  int warps;
  int queries_per_warp;
  int in_flight;                // points that a lane loads before it tests the first; divides 32
  bool shares_queries = false;  // a block's warps share the points, since wide queries are too few
  VICINO_FIELDS(ScanConfig, coordinates, collector, dense_points, wide, warps, queries_per_warp,
                in_flight, shares_queries)

  VICINO_INLINE constexpr int collecting_warps() const { return shares_queries ? 1 : warps; }
};

inline constexpr int sieve_queries = 4;  // a warp

struct SieveConfig {
  CoordinateTypes coordinates;
  CollectorConfig collector;
  int warps;
  int passes;  // over a round's points, so that each pass's feature rows stay in the cache
  VICINO_FIELDS(SieveConfig, coordinates, collector, warps, passes)
};

// How the grid kernel finds the lowest indices under a cap:
//   in_queue  in one traversal; for caps up to half of the queue
//   in_order  for any cap or none, and the collector gets them in ascending order
VICINO_ENUM(CapMethod, none, in_queue, in_order);

struct GridConfig {
  CoordinateTypes coordinates;
  CollectorConfig collector;
  CapMethod cap;
  int queue;          // the hit queue's capacity
  bool skips_crowds;  // crowded buckets are sorted by row, so a capped walk can leave early
  bool helped;        // see helpers.cuh
  int warps;
  int resident_blocks;  // on one multiprocessor; limits the registers
  int in_flight;        // candidates that a lane loads before it tests the first; at most 4
  bool wide;
  VICINO_FIELDS(GridConfig, coordinates, collector, cap, queue, skips_crowds, helped, warps,
                resident_blocks, in_flight, wide)
};

struct LongListConfig {
  CoordinateTypes coordinates;
  bool wide;
  VICINO_FIELDS(LongListConfig, coordinates, wide)
};

struct SearchParams {
  Clouds points;
  Clouds queries;
  double limit;  // the greatest squared distance in the ball; exact in the coordinates' type
  int cap;
};

template <class Tensors>
struct ScanParams {
  SearchParams search;
  Tensors tensors;
  GridShape slabs{};  // this field and the next are only for the sieve
  int queries_per_block = 0;
};

inline constexpr int spread_warps = 8;

// A scan in which many blocks share each query.
struct SpreadParams {
  ScanParams<PoolTensors> scan;
  void* partials;  // for each slice of each query
};

inline constexpr int long_list_threads = 1024;

inline constexpr int most_shards = 32;  // of one ball

struct alignas(8) BallShard {
  int query;
  u16 first;  // of its ball's helpers
  u16 count;
};

struct HelperParams {
  int first_block;
  int count;
  int shard_size;  // in candidates; a ball with over twice as many is split
  u64* tally;      // starts as zero
  u64* shards;     // one for each helper; they start as zeros
  void* totals;    // one for every two helpers
};

struct GridAccess {
  GridLookup lookup;
  const void* sorted_points;
  const void* sorted_queries;  // null if queries are taken as they come
  int queries_per_block;       // at most 32
  int piece;                   // candidates in one piece of a split query
  Gate gate;
};

template <class Tensors>
struct GridParams {
  SearchParams search;
  Tensors tensors;
  GridAccess grid;
  HelperParams helpers{};
};

}  // namespace vicino::kernels
