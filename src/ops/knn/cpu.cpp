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
    found.write(k, all_indices + found.query_row * k, all_distances + found.query_row * k);
  };
  find_nearest<Scalar>(problem, loops, std::cref(write));
}

void knn(const NearestProblem& problem, const VectorLoops& loops) {
  const bool doubles = problem.coordinates.scalar() == kernels::Type::float64;
  (doubles ? write_nearest<double> : write_nearest<float>)(problem, loops);
}

}  // namespace vicino::cpu
