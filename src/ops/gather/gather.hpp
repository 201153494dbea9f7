// group, weighted sums of groups, their gradient, and interpolate.
#pragma once

#include "gather/gather_params.hpp"
#include "ops/knn/knn.hpp"
#include "points/reference.hpp"

namespace vicino {

struct GatherProblem {
  kernels::GatherParams params;
  kernels::Type type;
  kernels::Weighting weighting = kernels::Weighting::none;
  kernels::Type weight_type = kernels::Type::float32;

  std::int64_t output_rows() const {
    return std::int64_t{params.queries.rows} *
           (weighting == kernels::Weighting::none ? params.width : 1);
  }
};

namespace ops {

// A gather as a part of any call, of which `aligned_like` is the output's address, or null.
// `change(buffers, params)` sets what is known only when it runs.
void add_gather(Prepared& call, const GatherProblem& problem, const void* aligned_like,
                const std::function<void(const Buffers&, kernels::GatherParams&)>& change);

// A gather of every row, into contiguous memory.
GatherProblem copying(const kernels::Batch& batch, const kernels::Rows& rows, int channels,
                      kernels::Type type, void* to);

// Copies channel-first rows, padding included, into the workspace, at the offset that it returns.
std::size_t add_transposition(Prepared& call, const kernels::Batch& batch,
                              const kernels::Rows& rows, int channels, kernels::Type type);

// The strides of either copy.
kernels::Rows contiguous_rows(const kernels::Batch& batch, int channels);

// Which rows are gathered.
template <class View>
struct Lookup {
  View indices;
  Maybe<View> weights{};     // float32 or float64, and shaped like the indices
  bool by_distance = false;  // the weights are squared distances, to weight as `interpolate` does
  Maybe<View> point_lengths{}, query_lengths{}, point_offsets{}, query_offsets{};
  VICINO_FIELDS(Lookup, indices, weights, by_distance, point_lengths, query_lengths, point_offsets,
                query_offsets)
};

template <class View>
struct GatherArgs {
  View features;
  Lookup<View> lookup;
  bool marks_missing = false;  // index -1 gives NaN, and not zeros
  VICINO_FIELDS(GatherArgs, features, lookup, marks_missing)
};

GatherArgs<TensorView> gather_of(const vicino::Clouds& features, const vicino::Clouds& indices);

// With weights, it gives the weighted sum over each query's group.
struct Gather final : Operator {
  template <class View>
  using Args = GatherArgs<View>;
  static constexpr OpInfo info{.name = "group", .outputs = {"values"}, .contiguous = {"weights"}};

  explicit Gather(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& indices = args.lookup.indices;
    // Indices may lack the axis of K, and then there is nothing to sum over.
    const bool sums = args.lookup.weights && indices.rank == args.features.rank;
    return {layout(indices, indices.rank - sums, {size_from_end(args.features, 1)},
                   args.features.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GatherProblem problem;  // without its rows
};

template <class View>
struct GatherGradientArgs {
  View gradient;  // of the values
  Lookup<View> lookup;
  std::vector<SizeOf<View>> shape;  // of the features
  Deterministic deterministic{};
  VICINO_FIELDS(GatherGradientArgs, gradient, lookup, shape, deterministic)
};

struct GatherGradient final : Operator {
  template <class View>
  using Args = GatherGradientArgs<View>;
  static constexpr OpInfo info{
      .name = "group_backward", .outputs = {"of_features"}, .contiguous = {"gradient", "weights"}};

  explicit GatherGradient(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout_of(args.gradient, 0, args.shape, args.gradient.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GatherProblem problem;  // its rows are the output's gradient
  bool deterministic;
};

template <class View>
struct InterpolateArgs {
  Search<View> search;
  View features;
  VICINO_FIELDS(InterpolateArgs, search, features)
};

// torch sees its two steps, knn and group, since its gradients need what lies between them.
struct Interpolate final : Operator {
  template <class View>
  using Args = InterpolateArgs<View>;
  static constexpr OpInfo info{.name = "interpolate", .outputs = {"values"}, .in_torch = false};

  explicit Interpolate(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {per_row(args.search.queries, {size_from_end(args.features, 1)}, args.features.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override {
    return plan_as(limits, nearest.choose(limits));
  }
  std::vector<Prepared> every_plan(const Limits& limits) const override {
    return Knn::plan_every_choice(*this, limits);
  }

  Prepared plan_as(const Limits& limits, Knn::Choice choice) const;

  Knn nearest;
  GatherProblem problem;  // without its indices, weights and rows
};

}  // namespace ops

namespace cpu {

void gather(const GatherProblem& problem);

// Each sum gets its terms in one order, whatever the number of threads.
void gather_backward(const GatherProblem& problem, const Gradients& gradients);

}  // namespace cpu

namespace reference {

std::vector<Sum> gather(const GatherProblem& problem);
std::vector<Sum> gather_backward(const GatherProblem& problem, const void* of_output);

}  // namespace reference
}  // namespace vicino
