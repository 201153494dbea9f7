#include "plan/tree_plan.hpp"

#include <algorithm>

#include "plan/memory.hpp"

namespace vicino::plan {
namespace {

using namespace kernels;

TreePlan plan_tree(CoordinateTypes types, const Batch& points) {
  TreePlan plan{};
  plan.sort = plan_curve_sort(types, points);
  plan.size = plan.sort.size;
  plan.frames = append(plan.size, points.clouds, sizeof(CurveFrame));

  // A warp must cover a cloud's top nodes at once, wherever it starts among them.
  const bool clouds_share_buckets = plan.sort.curve.before(1) == 0;
  const int stretch = clouds_share_buckets ? points.rows : points.capacity;
  for (bool covered = false; !covered; ++plan.levels) {
    const int bits = node_bits(plan.levels);
    plan.boxes.at(plan.levels) =
        append(plan.size, (points.rows >> bits) + 1, std::size_t{6} * size_of(types.scalar()));
    covered = (stretch >> bits) + 2 <= 32;
  }
  return plan;
}

}  // namespace

NearestPlan plan_nearest(const NearestProblem& problem, bool with_tree) {
  const Batch& points = problem.params.points.batch;
  const i64 queries = problem.params.queries.batch.rows;
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  const i64 typical = points.rows / std::max(points.clouds, 1);
  const bool bearable = !points.packed || points.capacity * queries <= i64{1} << 30;
  const bool small = typical <= 512 || (typical <= 4096 && typical * queries <= 16 << 20);
  if (small && bearable && !with_tree) return {{problem.coordinates, false}, std::nullopt};
  return {{problem.coordinates, true}, plan_tree(problem.coordinates, points)};
}

}  // namespace vicino::plan
