// Each point's squared distance to the samples so far, on a tree.
#pragma once

#include <bit>

#include "points/kd_tree.hpp"

namespace vicino::cpu {

inline constexpr int sample_leaf = 256;

// Each child knows the farthest point below it. A new sample changes nothing in a box that is no
// nearer to it than that. A sample's own distance is -1.
template <class Scalar>
class DistanceField {
 public:
  struct Peak : kernels::Neighbour<Scalar> {
    int place;
  };

  // By child.
  struct alignas(64) Peaks {
    Scalar distances[fan_out];
    int indices[fan_out];
    int places[fan_out];
    int leaves[fan_out];  // the vector at which a leaf's distances start; -1 for a node
    int farthest;

    Peak operator[](int child) const { return {{distances[child], indices[child]}, places[child]}; }

    void set(int child, const Peak& peak) {
      distances[child] = peak.distance;
      indices[child] = peak.index;
      places[child] = peak.place;
    }
  };

  const KdTree<Scalar>& tree;
  const PointLoops<Scalar>& loops;
  const TreeView<Scalar> view = tree.view();
  const Columns<Scalar> points = view.points;
  std::vector<Peaks> peaks{tree.nodes.size()};

  DistanceField(const KdTree<Scalar>& tree, Scalar ceiling, const VectorLoops& loops)
      : tree(tree),
        loops(loops.of<Scalar>()),
        tree_loops_(*loops.of<Scalar>().trees),
        ceiling_(ceiling),
        distances_(lay_out(0, 0)) {}

  // Samples the farthest point, or at first any, and returns the next.
  Peak take(int place) { return take_below(0, place, view.point(place)); }

  // The children that a sample may change.
  kernels::u32 reached(int node, const TreePoint<Scalar>& sample) const {
    return tree_loops_.children_nearer(view, node, sample, peaks[node].distances);
  }

  // Threads may work on the leaves of different nodes at once. Nodes above are not told.
  void approach(int node, int child, int place, const TreePoint<Scalar>& sample) {
    const Run run = tree.nodes[node].run(child);
    Peaks& children = peaks[node];
    Scalar* distances = &distances_[std::size_t(children.leaves[child]) * vector_slack];
    const int size = run.end - run.begin;
    if (std::isnan(children.distances[child])) {
      std::fill(std::fill_n(distances, size, ceiling_), distances + padded(size), -1);
      children.places[child] = run.begin;
    }
    if (place >= run.begin && place < run.end) distances[place - run.begin] = -1;
    tree_loops_.approach(view, run, sample, distances);
    if (distances[children.places[child] - run.begin] == children.distances[child]) return;
    const int best = loops.farthest(distances, points.indices + run.begin, size);
    children.set(child, {{distances[best], points.indices[run.begin + best]}, run.begin + best});
  }

 private:
  static int padded(int size) { return kernels::round_up(size, vector_slack); }

  // Until the first sample, a child's distance is NaN, which every sample reaches.
  std::size_t lay_out(int node, std::size_t used) {
    const auto& shape = tree.nodes[node];
    for (int child = 0; child < fan_out; ++child) {
      peaks[node].distances[child] = child < shape.children ? NAN : -1;
      if (child >= shape.children) continue;
      const int size = shape.first[child + 1] - shape.first[child];
      peaks[node].leaves[child] = size <= sample_leaf ? static_cast<int>(used / vector_slack) : -1;
      used = size <= sample_leaf ? used + padded(size) : lay_out(shape.nodes[child], used);
    }
    return used;
  }

  Peak take_below(int node, int place, const TreePoint<Scalar>& sample) {
    Peaks& children = peaks[node];
    const kernels::u32 holder = kernels::u32{children.places[children.farthest] == place}
                                << children.farthest;
    for (kernels::u32 left = reached(node, sample) | holder; left != 0; left &= left - 1) {
      const int child = std::countr_zero(left);
      if (children.leaves[child] >= 0) {
        approach(node, child, place, sample);
      } else {
        children.set(child, take_below(tree.nodes[node].nodes[child], place, sample));
      }
    }
    children.farthest = loops.farthest(children.distances, children.indices, fan_out);
    return children[children.farthest];
  }

  const TreeLoops<Scalar>& tree_loops_;
  Scalar ceiling_;
  Buffer<Scalar> distances_;  // each leaf has whole vectors
};

// Fills `out`, which holds the first sample, with the others. `field` has taken none yet, and
// has no further axes.
template <class Scalar>
void sample_in_rounds(DistanceField<Scalar>& field, int first_place, Scalar floor,
                      std::span<int> out, int threads);

}  // namespace vicino::cpu
