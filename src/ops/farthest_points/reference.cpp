#include <algorithm>

#include "ops/farthest_points/farthest_points.hpp"
#include "points/reference.hpp"

namespace vicino::reference {

using namespace kernels;

template <class Scalar>
static std::vector<int> sample(const SampleParams& params, const Cloud& cloud,
                               const std::vector<Scalar>* points) {
  std::vector<int> left;
  for (int i = 0; i < cloud.size; ++i) {
    if (!points[i].empty()) left.push_back(i);
  }
  std::vector<Scalar> distances(cloud.size, static_cast<Scalar>(params.ceiling));
  auto next = std::ranges::lower_bound(left, params.start_in(cloud));
  if (next == left.end()) next = left.begin();

  std::vector<int> taken;
  while (next != left.end() && distances[*next] > params.floor &&
         std::ssize(taken) < params.count) {
    taken.push_back(*next);
    left.erase(next);
    for (const int i : left) {
      distances[i] = std::min(distances[i], squared_distance(points[i], points[taken.back()]));
    }
    next = std::ranges::max_element(left, {}, [&](int i) { return distances[i]; });
  }
  taken.resize(params.count, -1);
  return taken;
}

void farthest_points(const SampleProblem& problem) {
  const SampleParams& params = problem.params;
  with_stored(problem.type, [&]<class T>(T) {
    const auto points = read_all<Widened<T>>(params.points, problem.type);
    for (int id = 0; id < params.points.batch.clouds; ++id) {
      const Cloud cloud = params.points.batch.cloud(id);
      std::ranges::copy(sample(params, cloud, points.data() + cloud.first_row),
                        params.indices + i64{id} * params.count);
    }
  });
}

}  // namespace vicino::reference
