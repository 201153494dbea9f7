#pragma once

#include "call/prepared.hpp"
#include "lift/lift_params.hpp"
#include "vicino/points.hpp"

namespace vicino::ops {

template <class View>
struct LiftArgs {
  View depth;
  double fx = 1, fy = 1, cx = 0, cy = 0;
  double scale = 1;
  VICINO_FIELDS(LiftArgs, depth, fx, fy, cx, cy, scale)
};

struct Lift final : Operator {
  template <class View>
  using Args = LiftArgs<View>;
  static constexpr OpInfo info{.name = "lift", .outputs = {"points"}};

  explicit Lift(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& depth = args.depth;
    return {layout(depth, depth.rank - 2, {size_from_end(depth, 2) * size_from_end(depth, 1), 3},
                   scalar_of(depth.dtype))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::LiftParams params;
  kernels::Type type;
};

}  // namespace vicino::ops
