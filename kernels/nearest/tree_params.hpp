// The parameters of knn, and its tree: a 32-ary linear BVH (Lauterbach et al., 2009).
//
// Points are in Morton order. A leaf is 32 consecutive points, and a node of each further level is
// 32 consecutive nodes of the one below, so a warp tests all of a node's children at once.
#pragma once

#include "index/sort_params.hpp"

namespace vicino::kernels {

inline constexpr int tree_levels = 5;  // enough for any cloud
inline constexpr int tree_warps = 4;   // a block, in the kernels that give a warp one job
inline constexpr int node_threads = 256;
inline constexpr int long_list_length = 256;
inline constexpr int longest_list_length = 1024;  // where each list costs a pass over all points

// A node of `level` covers 2^node_bits(level) points.
VICINO_INLINE constexpr int node_bits(int level) { return 5 * (level + 1); }

VICINO_INLINE bool meets(const Stretch& stretch, int level, int node) {
  return node >= stretch.begin >> node_bits(level) && node <= (stretch.end - 1) >> node_bits(level);
}

// Of equally near points the lowest rows win, so a search can skip the nodes of later duplicates.
template <class Scalar>
struct alignas(16) Node {
  Box<Scalar> box;
  int lowest_row;
};

struct Tree {
  CurveBuckets buckets;
  const CurveFrame* frames;  // one for each cloud
  const int* starts;         // for each bucket, its first sorted point
  const void* records;
  int levels;
  void* nodes[tree_levels];
};

struct TreeParams {
  Tree tree;
  const int* sorted;  // the number of sorted points
  int level;          // the lower of the two whose nodes to find
  Gate gate;
};

struct NearestConfig {
  CoordinateTypes coordinates;
  bool has_tree;      // otherwise every point is tested
  bool wide = false;  // only with a tree
  bool long_list = false;
  VICINO_FIELDS(NearestConfig, coordinates, has_tree, wide, long_list)
};

struct WideConfig {
  CoordinateTypes coordinates;
  bool manhattan;
  bool after_shortlists;  // it serves only the queries that those left
  int list_length;        // 32, or that of a long list
  int warps;
  VICINO_FIELDS(WideConfig, coordinates, manhattan, after_shortlists, list_length, warps)

  VICINO_INLINE constexpr int queries() const { return warps < 4 ? warps : 4; }  // a block
  VICINO_INLINE constexpr int shared_bytes() const {
    const int listed = list_length > 32 ? 2 * list_length + 32 : 48;
    return (warps * 32 * (33 + 3 * queries()) + queries() * 2 * listed) *
           size_of(coordinates.scalar());
  }
};

struct NearestParams {
  Clouds points;
  Clouds queries;
  int k;
  double limit;  // the greatest squared distance; exact in the coordinates' type
  int* indices;
  void* distances;
  Tree tree;
};

}  // namespace vicino::kernels
