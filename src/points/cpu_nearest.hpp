// The CPU's search for the k nearest points.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/vector_loops.hpp"
#include "points/kd_tree.hpp"
#include "points/search.hpp"

namespace vicino::cpu {

// Nearest first. Only points of up to three coordinates have the last three members.
template <class Scalar>
struct Neighbours {
  int query_row;
  int count;
  const Scalar* distances;
  const int* indices;
  kernels::Point<Scalar> query{};
  const int* places = nullptr;
  Columns<Scalar> points{};

  // As a row of knn's outputs.
  void write(std::size_t k, int* to_indices, Scalar* to_distances) const {
    if (k == 1 && count == 1) {  // the copies below are calls
      *to_indices = *indices;
      *to_distances = *distances;
      return;
    }
    std::fill(std::copy_n(indices, count, to_indices), to_indices + k, -1);
    std::fill(std::copy_n(distances, count, to_distances), to_distances + k,
              kernels::infinity<Scalar>());
  }
};

template <class Scalar>
using UseNeighbours = std::function<void(const Neighbours<Scalar>&)>;

// Calls `use` for every row of the queries, on several threads. For a few queries on kept trees,
// and k up to 40, it allocates nothing.
template <class Scalar>
void find_nearest(const NearestProblem& problem, const VectorLoops& loops,
                  const UseNeighbours<Scalar>& use);

// Writes k indices and squared distances. The tree's points are not wide.
template <class Scalar>
void find_nearest_to_one(const KdTree<Scalar>& tree, const kernels::Point<Scalar>& query, int k,
                         double limit, int* indices, Scalar* distances);

// As `find_nearest`, for one cloud, without a tree.
template <class Scalar>
void find_nearest_in_pairs(const NearestProblem& problem, int id, int threads,
                           const VectorLoops& loops, const UseNeighbours<Scalar>& use);

}  // namespace vicino::cpu
