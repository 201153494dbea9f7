#pragma once

#include "boxes/nms_params.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

template <class View>
struct NmsArgs {
  View boxes, scores;
  double threshold = 0;
  Maybe<View> classes{};
  Maybe<double> min_score{};
  Maybe<SizeOf<View>> capacity{};
  VICINO_FIELDS(NmsArgs, boxes, scores, threshold, classes, min_score, capacity)
};

struct Nms final : Operator {
  template <class View>
  using Args = NmsArgs<View>;
  static constexpr OpInfo info{.name = "nms", .outputs = {"rows", "needed"}, .discrete = true};

  explicit Nms(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.boxes, 0, {or_unknown<View>(args.capacity)}, DType::int32),
            layout(args.boxes, 0, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& /*limits*/) const override {
    return {plan_as(false), plan_as(true)};
  }

  Prepared plan_as(bool with_tree) const;

  kernels::NmsProblem problem;
  std::optional<int> capacity;
};

}  // namespace vicino::ops
