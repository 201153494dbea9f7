// A k-d tree of one cloud's valid points, for the searches that have no radius to size a grid by.
//
// Each node cuts the tight box round its own points, so the tree follows where the points are, and
// not the cloud's extent. It has up to 16 children, whose boxes are tested together.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/tree_loops.hpp"

namespace vicino::cpu {

template <class Scalar>
struct KdTree {
  KdTree() = default;
  // The points have at most `tree_axes` coordinates.
  KdTree(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
         int leaf_size, int threads);

  TreeView<Scalar> view() const {
    return {.nodes = nodes.data(),
            .points = {x.data(), y.data(), z.data(), indices.data()},
            .further_axes = further_axes,
            .further = further_.data(),
            .pitch = pitch_,
            .further_lows = further_lows_.data(),
            .further_highs = further_highs_.data(),
            .node_count = std::ssize(nodes)};
  }

  Scalar* further_column(int axis) const { return further_.data() + axis * pitch_; }

  // For each child of each node, combines the `values` of the places below it. A node's missing
  // children get `none`.
  template <class Value, class Summary, class Combine>
  void summarize(const Value* values, Summary none, Combine combine, ByChild<Summary>* out) const {
    const auto fold = [&](const auto* from, Run run) {
      Summary summary = none;
      for (int i = run.begin; i < run.end; ++i) summary = combine(summary, from[i]);
      return summary;
    };
    for (auto number = std::ssize(nodes) - 1; number >= 0; --number) {
      const TreeNode<Scalar>& node = nodes[number];
      std::ranges::fill(out[number].at, none);
      for (int child = 0; child < node.children; ++child) {
        const int below = node.nodes[child];
        out[number].at[child] =
            below == 0 ? fold(values, node.run(child)) : fold(out[below].at, {0, fan_out});
      }
    }
  }

  int size = 0;  // points
  int further_axes = 0;
  // The root is the first, unless there are no points. A node comes before its children.
  std::vector<TreeNode<Scalar>> nodes;
  Buffer<Scalar> x, y, z;
  Buffer<int> indices;  // they ascend within a leaf

 private:
  kernels::i64 pitch_ = 0;
  Buffer<Scalar> further_;
  std::vector<ByChild<Scalar>> further_lows_, further_highs_;
};

extern template struct KdTree<float>;
extern template struct KdTree<double>;

}  // namespace vicino::cpu
