// The walks of a k-d tree, which vectors/trees.cpp builds for each instruction set.
#pragma once

#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

using kernels::tree_axes;

// The points in a leaf, for all searches but sampling, which is faster with larger leaves.
inline constexpr int search_leaf = 48;

template <class Scalar>
struct TreePoint {
  kernels::Point<Scalar> xyz;
  Scalar further[tree_axes - 3]{};
};

// Each array has an entry for each child.
template <class Scalar>
struct TreeNode : Boxes<Scalar> {
  int lowest[fan_out];     // index; it lets a search skip duplicates, which lose every tie
  int nodes[fan_out];      // 0 for a leaf
  int first[fan_out + 1];  // place
  int children;
  int parent;
  int slot;  // which child of that it is

  VICINO_INLINE Run run(int child) const { return {first[child], first[child + 1]}; }
  VICINO_INLINE kernels::u32 all() const { return (1U << children) - 1; }
};

// One value for each child of a node.
template <class T>
struct alignas(64) ByChild {
  T at[fan_out];
};

template <class Scalar>
struct TreeView {
  const TreeNode<Scalar>* nodes;
  Columns<Scalar> points;
  int further_axes;
  const Scalar* further;                // [axis][place]
  kernels::i64 pitch;                   // from one of those axes to the next
  const ByChild<Scalar>* further_lows;  // [axis][node]
  const ByChild<Scalar>* further_highs;
  kernels::i64 node_count;

  VICINO_INLINE TreePoint<Scalar> point(int place) const {
    TreePoint<Scalar> point{points.point(place)};
    for (int axis = 0; axis < further_axes; ++axis)
      point.further[axis] = further[axis * pitch + place];
    return point;
  }
};

// The list that a walk appends the points within `bound` to. Once it has `enough`, the walk calls
// `select`, which shortens the list and tightens the bound.
template <class Scalar>
struct Gathering {
  kernels::Neighbour<Scalar> bound;
  int count;
  int enough;
  bool nearest_first;  // the order of the walk, which pays while the bound is loose
  Scalar* distances;
  int* places;
  void (*select)(Gathering&);
};

// One channel of features: a value for each place, and their sum or maximum below each child.
template <class Value, class Summary>
struct TreeChannel {
  const Value* values;
  const ByChild<Summary>* summaries;  // by node
};

inline constexpr int most_tree_channels = 8;

// A query's coordinates are finite or NaN. All distances are squared. A mask has a bit for each
// child.
template <class Scalar>
struct TreeLoops {
  using Tree = TreeView<Scalar>;
  using Point = TreePoint<Scalar>;

  // The mask of the children within one limit, and of those nearer than a limit for each child.
  kernels::u32 (*children_within)(const Tree&, int node, const Point&, Scalar limit);
  kernels::u32 (*children_nearer)(const Tree&, int node, const Point&, const Scalar* limits);

  // Writes the indices under `bound` of the points within the limit, and returns their number.
  int (*list_within)(const Tree&, Run, const Point&, Scalar limit, int bound, int* indices);

  // For sampling. `distances` starts at the run, and is padded with -1 to whole vectors.
  void (*approach)(const Tree&, Run, const Point& sample, Scalar* distances);

  // Both start at the node `hint` if the query is close to it, and set it for the next query. Any
  // node gives the same result. The first lowers `nearest` to the nearest point, and returns its
  // place, or -1 if none is nearer.
  int (*find_nearest)(const Tree&, const Point&, int& hint, kernels::Neighbour<Scalar>& nearest);
  void (*gather)(const Tree&, const Point&, int& hint, Gathering<Scalar>&);

  // Pooling, on a tree of `search_leaf`, for features of 32 or of 64 bits.
  template <class Value>
  struct Pooling {
    using Key = kernels::Bits<Value>;

    // The greatest key in the ball, if that is above `floor`, or else `floor`.
    Key (*maximum)(const Tree&, const Point&, Scalar limit, TreeChannel<Key, Key>, Key floor);
    // Writes the ball's sum for each channel, and returns its number of points.
    int (*sums)(const Tree&, const Point&, Scalar limit, const TreeChannel<Value, double>*,
                int channels, double* totals);
  };
  Pooling<float> pool32;
  Pooling<double> pool64;
};

}  // namespace vicino::cpu
