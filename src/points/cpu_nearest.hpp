// The CPU's search for the k nearest points.
#pragma once

#include <functional>
#include <span>

#include "cpu/vector_loops.hpp"
#include "points/search.hpp"

namespace vicino::cpu {

// Nearest first. Wide points have no places.
template <class Scalar>
struct Neighbours {
  int query_row;
  kernels::Point<Scalar> query;
  int count;
  const Scalar* distances;
  const int* indices;
  const int* places;
  Columns<Scalar> points;
};

// Calls `use` for every row of the queries, on several threads.
template <class Scalar>
void find_nearest(const NearestProblem& problem, const VectorLoops& loops,
                  const std::function<void(const Neighbours<Scalar>&)>& use);

}  // namespace vicino::cpu
