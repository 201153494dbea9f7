// The CPU's search for the k nearest points.
#pragma once

#include <functional>

#include "cpu/vector_loops.hpp"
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
};

template <class Scalar>
using UseNeighbours = std::function<void(const Neighbours<Scalar>&)>;

// Calls `use` for every row of the queries, on several threads. For a few queries on kept trees,
// and k up to 40, it allocates nothing.
template <class Scalar>
void find_nearest(const NearestProblem& problem, const VectorLoops& loops,
                  const UseNeighbours<Scalar>& use);

// The same for one cloud, without a tree.
template <class Scalar>
void find_nearest_in_pairs(const NearestProblem& problem, int id, int threads,
                           const VectorLoops& loops, const UseNeighbours<Scalar>& use);

}  // namespace vicino::cpu
