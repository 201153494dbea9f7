// The parameters of the counting sort, which builds the hashed grid or makes a Morton order.
#pragma once

#include "index/curve.hpp"
#include "index/grid.hpp"

namespace vicino::kernels {

inline constexpr int sort_threads = 256;
inline constexpr int prefix_threads = 512;
inline constexpr int prefix_tile = prefix_threads * 8;  // table entries a block
inline constexpr int crowd_threads = 1024;
inline constexpr int unsorted_limit = 96;  // points that a crowd's cell may leave unsorted

struct SortConfig {
  CoordinateTypes types;
  bool along_curve;
  VICINO_FIELDS(SortConfig, types, along_curve)
};

template <class Scalar>
struct alignas(16) Record {
  Point<Scalar> point;
  int row;
};

// A row's bucket, and its place among that bucket's rows.
struct alignas(8) Ticket {
  int bucket;  // -1 for a point that stays out of the grid
  int place;
};

// The work queue of overfull buckets, which are sorted further. It starts as zeros.
struct Crowds {
  struct Counters {
    int pushed;
    int drawn;
    int unfinished;
  };

  int most;  // points in a bucket that is no crowd; no_index to leave all buckets as they are
  int capacity;
  Counters* counters;
  Stretch* queue;
};

// Where a call launches two ways of doing its work, an earlier kernel picks one. The other's
// kernels return at once.
struct Gate {
  const int* picked = nullptr;  // null if there is only one way
  int way = 0;

  VICINO_INLINE bool is_shut() const { return picked != nullptr && *picked != way; }
};

// One sort serves points, queries or both: a batch that is left out has no rows. The table holds
// the points' buckets, the queries' buckets, padding to whole tiles, and `zeros` more words:
// one for each tile, and then others that start as zeros.
struct SortParams {
  Clouds points;
  Clouds queries;
  GridShape grid;
  QueryOrder order;
  int first_query_bucket;
  int tiles;
  int zeros;
  int* table;
  Ticket* tickets;
  void* sorted_points;   // Records
  void* sorted_queries;  // Records
  CurveBuckets curve;
  CurveFrame* frames;  // one for each cloud
  Crowds crowds;
  Gate gate;
};

struct TableCopy {
  Batch batch;
  int* entries;
};

}  // namespace vicino::kernels
