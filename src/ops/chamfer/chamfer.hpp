#pragma once

#include "ops/knn/knn.hpp"

namespace vicino::ops {

template <class View>
struct ChamferArgs {
  View points, queries;
  Maybe<View> point_lengths{}, query_lengths{};
  VICINO_FIELDS(ChamferArgs, points, queries, point_lengths, query_lengths)
};

// torch sees it as two calls of knn, which has the gradient.
struct Chamfer final : Operator {
  template <class View>
  using Args = ChamferArgs<View>;
  static constexpr OpInfo info{.name = "chamfer", .outputs = {"distances"}, .in_torch = false};

  explicit Chamfer(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& points = args.points;
    return {layout(points, points.rank - 2, {}, scalar_of(points.dtype, args.queries.dtype))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override { return plan_as(limits, std::nullopt); }
  std::vector<Prepared> every_plan(const Limits& limits) const override {
    return Knn::plan_every_choice(*this, limits);
  }

  Prepared plan_as(const Limits& limits, std::optional<Knn::Choice> for_both) const;

  std::array<Knn, 2> searches;  // for the queries among the points, and the other way
};

}  // namespace vicino::ops
