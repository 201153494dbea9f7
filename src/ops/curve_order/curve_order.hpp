#pragma once

#include "attention/curve.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

template <class View>
struct CurveOrderArgs {
  View sites;
  bool hilbert = false;
  bool transposed = false;
  bool lexical = false;  // in place of a curve, as Sonata's pooling sorts
  VICINO_FIELDS(CurveOrderArgs, sites, hilbert, transposed, lexical)
};

struct CurveOrder final : Operator {
  template <class View>
  using Args = CurveOrderArgs<View>;
  static constexpr OpInfo info{.name = "curve_order", .outputs = {"order"}, .discrete = true};

  explicit CurveOrder(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.sites, 1, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::SiteRows sites;
  kernels::CurveKind curve;
};

}  // namespace vicino::ops
