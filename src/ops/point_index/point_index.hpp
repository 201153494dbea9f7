#pragma once

#include "call/prepared.hpp"
#include "points/search.hpp"

namespace vicino::ops {

template <class View>
struct IndexArgs {
  Searched<View> source;
  Maybe<double> radius{};
  bool copies = false;  // otherwise the caller keeps the points alive and unchanged
  VICINO_FIELDS(IndexArgs, source, radius, copies)
};

// Fills in `data`: a grid if there is a radius, and otherwise trees. On a GPU, the index lives on
// in the workspace. It returns no tensor, so it is not in the registry.
struct BuildIndex final : Operator {
  template <class View>
  using Args = IndexArgs<View>;
  static constexpr OpInfo info{.name = "PointIndex", .outputs = {}, .in_torch = false};

  explicit BuildIndex(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  CheckedClouds source;
  kernels::CoordinateTypes types;
  bool copies;
  std::shared_ptr<PointIndex::Data> data = std::make_shared<PointIndex::Data>();
};

}  // namespace vicino::ops
