// Checked searches, as both back ends receive them.
#pragma once

#include <variant>

#include "balls/search_params.hpp"
#include "nearest/tree_params.hpp"
#include "points/clouds.hpp"
#include "points/cpu_grid.hpp"
#include "points/cpu_slices.hpp"

namespace vicino {

// The hashed grid in device memory.
struct DeviceGrid {
  kernels::GridShape shape;
  const int* starts;
  const void* points;
};

struct PointIndex::Data {
  ops::CheckedClouds points;  // the snapshot, and its trees
  std::optional<double> radius;
  kernels::GridShape shape;
  std::optional<std::variant<cpu::Grid, DeviceGrid>> grid;
  cpu::Buffer<char> host_memory;  // holds the snapshot on the CPU
  mutable cpu::KeptSlices slices;
};

struct SearchProblem {
  kernels::SearchParams params;
  kernels::CoordinateTypes coordinates;
  int wanted_cap;                   // params.cap is no_cap if no cloud can reach this
  std::optional<PointIndex> index;  // if its grid can serve
  std::shared_ptr<KeptTrees> trees{};
  cpu::KeptSlices* slices = nullptr;  // of any index, which outlasts the call

  template <class Grid>
  const Grid* grid() const {
    return index ? &std::get<Grid>(*index->data().grid) : nullptr;
  }
};

inline constexpr int max_k = 1 << 16;  // on a GPU, the time grows with its square

struct NearestProblem {
  kernels::NearestParams params;  // without a tree
  kernels::CoordinateTypes coordinates;
  std::shared_ptr<KeptTrees> trees;
  bool manhattan = false;             // distances are sums of magnitudes, and not squared
  cpu::KeptSlices* slices = nullptr;  // of the index, which outlasts the call
};

// Both tensors are contiguous, and of the features' type.
struct Gradients {
  const void* of_output;
  void* of_features;
  bool deterministic;
};

namespace ops {

// The arguments that give an operator its points.
template <class View>
struct Searched {
  View points;
  Maybe<View> point_lengths{}, point_offsets{};
  std::optional<PointIndex> index{};  // if the points are its snapshot
  // Turns off the check for a channels-first cloud. The adapters must take a graph of three nodes.
  bool may_have_three_points = false;
  VICINO_FIELDS(Searched, points, point_lengths, point_offsets, index, may_have_three_points)
};

// The arguments that every search has.
template <class View>
struct Search {
  Searched<View> among;
  View queries;
  Maybe<View> query_lengths{}, query_offsets{};
  VICINO_FIELDS(Search, among, queries, query_lengths, query_offsets)
};

// From the public API's forms.
Searched<TensorView> searched(const Points& points);
Search<TensorView> search_of(const Points& points, const Clouds& queries);

// Both of these set the call's device, and note its lengths and offsets.
CheckedClouds check_points(const Searched<TensorView>& args, Operator& call);

struct CheckedPair {
  CheckedClouds points;
  CheckedClouds queries;
  std::optional<PointIndex> index;

  CheckedPair(const Search<TensorView>& args, Operator& call);
  // For a call that is no Operator: neither side has lengths or offsets.
  CheckedPair(const PointIndex& among, const TensorView& asked);
  kernels::CoordinateTypes types() const;
};

SearchProblem search_problem(const CheckedPair& pair, double radius, bool closed,
                             std::optional<std::int64_t> max_neighbors);

NearestProblem nearest_problem(const CheckedPair& pair, std::int64_t k, double max_distance);

}  // namespace ops
}  // namespace vicino
