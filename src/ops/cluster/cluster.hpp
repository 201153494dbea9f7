#pragma once

#include "points/search.hpp"
#include "sparse/integers.hpp"

namespace vicino::ops {

template <class View>
struct ClusterArgs {
  Searched<View> source;
  double radius = 0;
  std::int64_t min_size = 1;
  Maybe<View> labels{};
  VICINO_FIELDS(ClusterArgs, source, radius, min_size, labels)
};

struct Cluster final : Operator {
  template <class View>
  using Args = ClusterArgs<View>;
  static constexpr OpInfo info{.name = "cluster", .outputs = {"clusters"}, .discrete = true};

  explicit Cluster(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {per_row(args.source.points, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  SearchProblem search;  // of the points around themselves
  kernels::Integers labels;
  int min_size;
};

template <class View>
struct FloodArgs {
  View labels;      // (N)
  View neighbours;  // all lists
  View spans;       // (N,2): where each row's list starts, and its length
  std::int64_t min_size = 1;
  VICINO_FIELDS(FloodArgs, labels, neighbours, spans, min_size)
};

// For the adapter of PointGroup's clustering, whose tensors are on the host. From each row that is
// still free, it floods equal labels along the lists, breadth first. `members` has (cluster, row)
// in the order of the visits, padded with -1.
struct FloodLists final : Operator {
  template <class View>
  using Args = FloodArgs<View>;
  static constexpr OpInfo info{.name = "flood_lists", .outputs = {"members"}, .discrete = true};

  explicit FloodLists(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.spans, 1, {2}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& /*limits*/) const override { return blank(); }

  kernels::Integers labels, neighbours, starts, lengths;
  int rows;
  std::int64_t listed, min_size;
};

}  // namespace vicino::ops
