// Puts each row's cloud in front of its cell, which makes it a site.
#pragma once

#include "attention/cloud_sites.hpp"
#include "call/prepared.hpp"
#include "ops/engine_only.hpp"

namespace vicino::ops {

template <class View>
struct CloudSitesArgs {
  View cells;  // (N, 3) integers, cloud by cloud
  View point_offsets;
  EngineOnly<View> true_rows{};  // one int32; further rows become padding
  VICINO_FIELDS(CloudSitesArgs, cells, point_offsets, true_rows)
};

struct CloudSites final : Operator {
  template <class View>
  using Args = CloudSitesArgs<View>;
  static constexpr OpInfo info{.name = "cloud_sites", .outputs = {"sites"}, .discrete = true};

  explicit CloudSites(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.cells, 1, {4}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::CloudSitesParams params;  // without its output
};

}  // namespace vicino::ops
