#pragma once

#include "points/gpu_tree.hpp"

namespace vicino {
namespace ops {

struct Knn final : Operator {
  Knn(const CheckedPair& pair, std::int64_t k, double max_distance = INFINITY);

  template <class View>
  static std::vector<View> layouts(const View& points, const View& queries, const SizeOf<View>& k) {
    return {per_row(queries, {k}, DType::int32),
            per_row(queries, {k}, scalar_of(points.dtype, queries.dtype))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& /*limits*/) const override { return plan_as(needs_tree(problem)); }
  std::vector<Prepared> every_plan(const Limits& /*limits*/) const override {
    return {plan_as(false), plan_as(true)};
  }

  Prepared plan_as(bool with_tree) const;

  // As a part of any call. `results_for(buffers)` gives the buffers that hold the two outputs.
  void add_launches(Prepared& call, bool with_tree,
                    const std::function<Buffers(const Buffers&)>& results_for) const;

  NearestProblem writing_to(const Buffers& buffers) const;

  NearestProblem problem;
};

}  // namespace ops

namespace cpu {
void knn(const NearestProblem& problem, const VectorLoops& loops = *supported_loops().front());
}

namespace reference {
void knn(const NearestProblem& problem);
}

}  // namespace vicino
