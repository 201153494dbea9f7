// A k-d tree of one cloud's valid points, for the searches that have no radius to size a grid by.
#pragma once

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "index/box.hpp"

namespace vicino::cpu {

template <class Scalar>
struct KdTree {
  struct Node {
    kernels::Box<Scalar> box;
    int first;  // a leaf's first point; otherwise the first of two children
    int size;   // a leaf's points; otherwise 0
  };

  KdTree(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
         int leaf_size, int threads);

  kernels::Point<Scalar> point(int place) const { return {x[place], y[place], z[place]}; }

  int size = 0;        // points
  int node_count = 0;  // the root is node 0, unless there are no points
  Buffer<Node> nodes;
  // By place. Whole vectors can be read past the last. Indices ascend within a leaf.
  Buffer<Scalar> x, y, z;
  Buffer<int> indices;
};

extern template struct KdTree<float>;
extern template struct KdTree<double>;

}  // namespace vicino::cpu
