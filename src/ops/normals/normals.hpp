#pragma once

#include "normals/plane.hpp"
#include "points/gpu_tree.hpp"

namespace vicino::ops {

// A caller may add a third output like the second, for NormalsParams::reaches.
struct Normals final : Operator {
  Normals(const Points& points, const vicino::Clouds& queries, const NormalsOptions& options);

  template <class View>
  static std::vector<View> layouts(const View& points, const View& queries) {
    const DType scalar = scalar_of(points.dtype, queries.dtype);
    return {per_row(queries, {3}, scalar), per_row(queries, {}, scalar)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& /*limits*/) const override { return plan_as(needs_tree(nearest)); }
  std::vector<Prepared> every_plan(const Limits& /*limits*/) const override {
    return {plan_as(false), plan_as(true)};
  }

  Prepared plan_as(bool with_tree) const;
  kernels::NormalsParams writing_to(const Buffers& buffers) const;

  NearestProblem nearest;
  std::optional<SearchProblem> ball;  // if there is no k
  std::optional<std::array<double, 3>> viewpoint;
};

}  // namespace vicino::ops

namespace vicino::reference {

// By Jacobi's rotations, in long double. For each row, the covariance's eigenvalues ascend.
struct Plane {
  int count;
  std::array<long double, 3> eigenvalues;
  std::array<long double, 3> normal;  // of either sign
};

std::vector<Plane> normals(const ops::Normals& call);

}  // namespace vicino::reference
