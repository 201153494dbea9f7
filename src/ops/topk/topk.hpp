// The k largest or smallest along an axis, sorted. Ties keep their order, and NaN is the largest.
#pragma once

#include "ops/strided/checks.hpp"

namespace vicino::ops {

template <class View>
struct TopKArgs {
  View x;
  SizeOf<View> k{};
  std::int64_t axis = -1;
  bool largest = true;
  VICINO_FIELDS(TopKArgs, x, k, axis, largest)
};

struct TopK final : Operator {
  template <class View>
  using Args = TopKArgs<View>;
  static constexpr OpInfo info{.name = "topk", .outputs = {"values", "indices"}, .in_torch = false};

  explicit TopK(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  TensorView x;
  int axis;
  int length, k;
  bool largest;
  Space rows;  // its tracks are x and the outputs
};

}  // namespace vicino::ops
