#pragma once

#include "normals/plane.hpp"
#include "points/gpu_tree.hpp"

namespace vicino::ops {

template <class View>
struct NormalsArgs {
  Search<View> search;
  Maybe<double> radius{};
  Maybe<SizeOf<View>> k{};
  Maybe<std::array<double, 3>> viewpoint{};
  bool with_reaches = false;      // see NormalsParams::reaches
  bool with_eigenvalues = false;  // the reaches come with them
  VICINO_FIELDS(NormalsArgs, search, radius, k, viewpoint, with_reaches, with_eigenvalues)
};

struct Normals final : Operator {
  template <class View>
  using Args = NormalsArgs<View>;
  static constexpr OpInfo info{.name = "normals",
                               .outputs = {"normals", "curvature", "reaches", "eigenvalues"}};

  explicit Normals(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& queries = args.search.queries;
    const DType scalar = scalar_of(args.search.among.points.dtype, queries.dtype);
    std::vector views(args.with_reaches || args.with_eigenvalues ? 3 : 2,
                      per_row(queries, {}, scalar));
    views[0] = per_row(queries, {3}, scalar);
    if (args.with_eigenvalues) views.push_back(views[0]);
    return views;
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
