// Sums, means, products, extremes and their indices, over any axes.
#pragma once

#include "general/reduce.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

template <class View>
struct ReductionArgs {
  View x;
  std::vector<std::int64_t> axes;  // they stay, with size 1
  kernels::ReduceKind kind = kernels::ReduceKind::sum;
  Maybe<DType> dtype{};  // of the output: by default that of x, or int64 for an index
  Into<View> out{};
  VICINO_FIELDS(ReductionArgs, x, axes, kind, dtype, out)
};

struct Reduction final : Operator {
  template <class View>
  using Args = ReductionArgs<View>;
  static constexpr OpInfo info{.name = "reduce", .outputs = {"values"}, .in_torch = false};

  explicit Reduction(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  // The fastest axis of x is reduced.
  bool is_along_rows() const;

  TensorView x;
  kernels::ReduceKind kind;
  Space kept;     // its tracks are x and the output
  Space reduced;  // of x
};

}  // namespace vicino::ops
