// For the adapter of Voxel R-CNN's voxel query.
#pragma once

#include "sparse/window_query.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {

template <class View>
struct WindowQueryArgs {
  View points, queries;  // float32
  View sites;            // of the queries
  View indices;          // (B,I,J,K) int32: each cell's row of `points`, or a negative number
  Cells reach{};         // cells on each side of a query's own
  double radius = 0;
  std::int64_t max_neighbors = 1;
  VICINO_FIELDS(WindowQueryArgs, points, queries, sites, indices, reach, radius, max_neighbors)
};

// Each query's first rows in the closed ball, in the window's order, padded with -1.
struct WindowQuery final : Operator {
  template <class View>
  using Args = WindowQueryArgs<View>;
  static constexpr OpInfo info{
      .name = "window_query", .outputs = {"rows"}, .discrete = true, .contiguous = {"indices"}};

  explicit WindowQuery(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.queries, 1, {args.max_neighbors}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::WindowQueryParams params;
};

}  // namespace vicino::ops
