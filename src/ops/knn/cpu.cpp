#include <algorithm>

#include "cpu/buffer.hpp"
#include "ops/knn/knn.hpp"
#include "points/cpu_nearest.hpp"

namespace vicino::cpu {

template <class Scalar>
static void write_nearest(const NearestProblem& problem, const VectorLoops& loops) {
  const std::size_t k = problem.params.k;
  int* all_indices = problem.params.indices;
  auto* all_distances = static_cast<Scalar*>(problem.params.distances);
  const std::size_t elements = problem.params.queries.batch.rows * k;
  prefer_huge_pages(all_indices, elements * sizeof(int));
  prefer_huge_pages(all_distances, elements * sizeof(Scalar));
  const auto write = [=](const Neighbours<Scalar>& found) {
    int* indices = all_indices + found.query_row * k;
    Scalar* distances = all_distances + found.query_row * k;
    if (k == 1 && found.count == 1) {  // the copies below are calls
      *indices = *found.indices;
      *distances = *found.distances;
      return;
    }
    std::fill(std::copy_n(found.indices, found.count, indices), indices + k, -1);
    std::fill(std::copy_n(found.distances, found.count, distances), distances + k,
              kernels::infinity<Scalar>());
  };
  find_nearest<Scalar>(problem, loops, std::cref(write));
}

void knn(const NearestProblem& problem, const VectorLoops& loops) {
  const bool doubles = problem.coordinates.scalar() == kernels::Type::float64;
  (doubles ? write_nearest<double> : write_nearest<float>)(problem, loops);
}

}  // namespace vicino::cpu
