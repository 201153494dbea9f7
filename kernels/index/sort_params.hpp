// What the host and the device agree on for the counting sort that builds the grid, or
// puts points along a curve.
#pragma once

#include "index/curve.hpp"
#include "index/grid.hpp"

namespace vicino::kernels {

inline constexpr int sort_threads = 256;
inline constexpr int prefix_threads = 512;
inline constexpr int prefix_tile = prefix_threads * 8;  // table entries a block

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

// One sort serves points, queries or both: a batch that is left out has no rows. The table holds
// the points' buckets, the queries' buckets, padding to whole tiles, and a word for each tile.
struct SortParams {
  Clouds points;
  Clouds queries;
  GridShape grid;
  QueryOrder order;
  int first_query_bucket;
  int tiles;
  int* table;
  Ticket* tickets;
  void* sorted_points;   // Records
  void* sorted_queries;  // Records
  CurveBuckets curve;
  const CurveFrame* frames;
};

struct TableCopy {
  Batch batch;
  int* entries;
};

}  // namespace vicino::kernels
