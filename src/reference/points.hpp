// The point operators by brute force, on the CPU.
#pragma once

#include <vector>

#include "base/point_problems.hpp"

namespace vicino::reference {

// For each query row, the indices that its ball keeps, ascending.
std::vector<std::vector<int>> balls(const SearchProblem& problem);

void knn(const NearestProblem& problem);
void farthest_points(const SampleProblem& problem);

// Sums are taken in long double.
void ball_pool(const PoolProblem& problem);

// An element that others add up in an order of their own. Their error goes with its `magnitude`.
struct Sum {
  long double value = 0;
  long double magnitude = 0;

  void add(long double term) {
    value += term;
    magnitude += term < 0 ? -term : term;
  }
};

// These return what the operator would write.
std::vector<Sum> ball_pool_backward(const PoolProblem& problem, const void* of_output);
std::vector<Sum> gather(const GatherProblem& problem);
std::vector<Sum> gather_backward(const GatherProblem& problem, const void* of_output);

// Element `i` of an array of any floating type.
inline double element(const void* data, kernels::Type type, kernels::i64 i) {
  return with_stored(
      type, [&]<class T>(T) -> double { return kernels::widen(static_cast<const T*>(data)[i]); });
}

inline double element(const kernels::Rows& rows, kernels::Type type, const kernels::Cloud& cloud,
                      int index, int column) {
  return element(rows.data, type,
                 rows.offset_of(cloud) + index * rows.row_stride + column * rows.column_stride);
}

}  // namespace vicino::reference
