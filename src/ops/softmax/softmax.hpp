// Softmax and its logarithm, along any axis.
#pragma once

#include "ops/strided/rows.hpp"

namespace vicino::ops {

template <class View>
struct SoftmaxArgs {
  View x;
  std::int64_t axis = -1;
  bool log = false;
  Maybe<DType> dtype{};  // of the output; by default that of x
  Into<View> out{};
  VICINO_FIELDS(SoftmaxArgs, x, axis, log, dtype, out)
};

struct Softmax final : Operator {
  template <class View>
  using Args = SoftmaxArgs<View>;
  static constexpr OpInfo info{.name = "softmax", .outputs = {"values"}, .in_torch = false};

  explicit Softmax(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  NormalizedRows rows;
};

}  // namespace vicino::ops
