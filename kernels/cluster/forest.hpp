// A union-find forest that many threads build at once, as in ECL-CC (Jaiganesh and Burtscher,
// 2018). A root is only ever hooked under a lower row, so each tree's root is its lowest row, in
// whatever order the threads run.
#pragma once

#include "index/sort_params.hpp"
#include "ptx/word.hpp"
#include "sparse/integers.hpp"

namespace vicino::kernels {

inline constexpr int cluster_threads = 128;
inline constexpr int linking_lanes = 8;  // share one point, since a ball may hold thousands
inline constexpr int numbering_threads = 1024;

struct Forest {
  // How many rows below each row its parent is, so that zeros are a forest of single rows. A stale
  // value still leads to an ancestor, so only hooking needs an atomic operation.
  u32* steps;

  VICINO_INLINE int parent(int row) const {
#ifdef __CUDA_ARCH__
    return row - steps[row];
#else
    return row - static_cast<int>(__atomic_load_n(steps + row, __ATOMIC_RELAXED));
#endif
  }

  // It halves the path as it goes.
  VICINO_INLINE int root(int row) const {
    for (int above = parent(row); above != row; above = parent(row)) {
      const int next = parent(above);
      if (next == above) return above;
#ifdef __CUDA_ARCH__
      steps[row] = row - next;
#else
      __atomic_store_n(steps + row, row - next, __ATOMIC_RELAXED);
#endif
      row = next;
    }
    return row;
  }

  // Returns a row of the joined tree, which was its root a moment ago.
  VICINO_INLINE int join(int one, int other) const {
    for (one = root(one), other = root(other); one != other;) {
      const int high = one < other ? other : one;
      one = one < other ? one : other;
      const u32 held = replace_word(steps + high, 0, high - one);
      other = held == 0 ? one : root(high - static_cast<int>(held));
    }
    return one;
  }
};

struct ClusterParams {
  Batch batch;
  Integers labels;
  double limit;  // the greatest squared distance of neighbours
  int min_size;
  Forest forest{};
  int* sizes = nullptr;  // for each root its points, and later its cluster; they start as zeros
  int* out = nullptr;
  // The rest is for a GPU.
  GridLookup grid{};
  const void* sorted = nullptr;  // Records
  int* totals = nullptr;         // a zero for each block that numbers

  // Joins `row`, which is in the tree of `root`, to a neighbour. Returns the new root.
  VICINO_INLINE int link(int row, int root, int neighbour) const {
    if (forest.parent(neighbour) == root || !labels.are_alike(row, neighbour)) return root;
    return forest.join(root, neighbour);
  }
};

}  // namespace vicino::kernels
