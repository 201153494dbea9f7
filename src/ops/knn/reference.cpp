#include <algorithm>

#include "ops/knn/knn.hpp"
#include "points/reference.hpp"

namespace vicino::reference {

using namespace kernels;

void knn(const NearestProblem& problem) {
  const NearestParams& params = problem.params;
  measure(
      problem,
      [&]<class Scalar>(int row, std::vector<std::pair<Scalar, int>>& others) {
        std::erase_if(others, [&](const auto& other) { return other.first > params.limit; });
        std::ranges::sort(others);
        others.resize(params.k, {infinity<Scalar>(), -1});
        for (int i = 0; i < params.k; ++i) {
          static_cast<Scalar*>(params.distances)[i64{row} * params.k + i] = others[i].first;
          params.indices[i64{row} * params.k + i] = others[i].second;
        }
      },
      problem.manhattan);
}

}  // namespace vicino::reference
