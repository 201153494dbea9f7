#pragma once

#include "boxes/iou_params.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

template <class View>
struct BoxIouArgs {
  View a, b;
  bool bev = false;
  bool paired = false;
  bool shared = false;  // for the adapters: the common area or volume, not divided by the union
  Into<View> out{};     // contiguous
  VICINO_FIELDS(BoxIouArgs, a, b, bev, paired, shared, out)
};

struct BoxIou final : Operator {
  template <class View>
  using Args = BoxIouArgs<View>;
  static constexpr OpInfo info{.name = "box_iou", .outputs = {"overlaps"}};

  explicit BoxIou(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const DType scalar = scalar_of(args.a.dtype, args.b.dtype);
    if (args.paired) return {layout(args.a, 1, {}, scalar)};
    return {layout(args.a, 1, {args.b.shape[0]}, scalar)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::IouParams params;
  kernels::CoordinateTypes types;  // of `a` and `b`
  bool paired;
};

}  // namespace vicino::ops
