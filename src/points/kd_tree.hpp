// A k-d tree of one cloud's valid points, for the searches that have no radius to size a grid by.
//
// Each node cuts the tight box round its own points, so the tree follows where the points are, and
// not the cloud's extent. It has up to 16 children, whose boxes are tested together.
#pragma once

#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

template <class Scalar>
struct KdTree {
  // Each array has an entry for each child.
  struct Node : Boxes<Scalar> {
    int lowest[fan_out];     // index; it lets a search skip duplicates, which lose every tie
    int nodes[fan_out];      // 0 for a leaf
    int first[fan_out + 1];  // place
    int children;

    Run run(int child) const { return {first[child], first[child + 1]}; }
    kernels::u32 all() const { return (1U << children) - 1; }
  };

  KdTree() = default;
  KdTree(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
         int leaf_size, int threads);

  Columns<Scalar> columns() const { return {x.data(), y.data(), z.data(), indices.data()}; }

  int size = 0;             // points
  std::vector<Node> nodes;  // the root is the first, unless there are no points
  Buffer<Scalar> x, y, z;
  Buffer<int> indices;  // they ascend within a leaf
};

extern template struct KdTree<float>;
extern template struct KdTree<double>;

// The points in a leaf, for all searches but sampling, which is faster with larger leaves.
inline constexpr int search_leaf = 48;

}  // namespace vicino::cpu
