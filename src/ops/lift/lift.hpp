#pragma once

#include "call/prepared.hpp"
#include "lift/lift_params.hpp"
#include "vicino/points.hpp"

namespace vicino::ops {

struct Lift final : Operator {
  Lift(const TensorView& depth, const Intrinsics& intrinsics, double scale);

  template <class View>
  static std::vector<View> layouts(const View& depth) {
    return {layout(depth, depth.rank - 2, {size_from_end(depth, 2) * size_from_end(depth, 1), 3},
                   scalar_of(depth.dtype))};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::LiftParams params;
  kernels::Type type;
};

}  // namespace vicino::ops
