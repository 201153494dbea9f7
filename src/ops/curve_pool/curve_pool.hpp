// A point transformer's next level, from the orders that curve_order gave for this one. It takes
// two calls, since the second's size is the first's result.
#pragma once

#include "attention/curve_pool.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

template <class View>
struct CurvePoolArgs {
  View sites;
  View order;  // in which the rows of each coarse cell are adjacent
  SizeOf<View> clouds = 1;
  std::int64_t stride = 1;
  Maybe<SizeOf<View>> capacity{};
  VICINO_FIELDS(CurvePoolArgs, sites, order, clouds, stride, capacity)
};

// The coarse sites in that order, their number, each row's place among them, and the clouds'
// bounds.
struct CurvePool final : Operator {
  template <class View>
  using Args = CurvePoolArgs<View>;
  static constexpr OpInfo info{
      .name = "curve_pool", .outputs = {"sites", "needed", "parents", "offsets"}, .discrete = true};

  explicit CurvePool(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& sites = args.sites;
    return {layout(sites, 0, {or_unknown<View>(args.capacity), 4}, DType::int32),
            layout(sites, 0, {}, DType::int32), layout(sites, 1, {}, DType::int32),
            layout(sites, 0, {args.clouds + 1}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::CoarseSites job;  // without its outputs
};

template <class View>
struct PoolOrdersArgs {
  View orders;  // (N, curves) int32
  View parents;
  SizeOf<View> count;  // of the coarse sites
  VICINO_FIELDS(PoolOrdersArgs, orders, parents, count)
};

// Each curve's order of the coarse sites.
struct PoolOrders final : Operator {
  template <class View>
  using Args = PoolOrdersArgs<View>;
  static constexpr OpInfo info{.name = "pool_orders", .outputs = {"orders"}, .discrete = true};

  explicit PoolOrders(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.orders, 0, {args.count, size_from_end(args.orders, 1)}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::CoarseOrders job;  // without its output
};

}  // namespace vicino::ops
