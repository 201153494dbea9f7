// An MLP on each neighbour's row, and the maximum over each group, with no grouped tensor.
#pragma once

#include <numeric>

#include "call/prepared.hpp"
#include "mlp/params.hpp"
#include "ops/gather/gather.hpp"
#include "vicino/mlp.hpp"

namespace vicino::ops {

// The tensors are those of MlpInputs, and the lists have an entry for each layer.
template <class View>
struct MlpArgs {
  View parameters;
  Maybe<View> features{}, query_features{}, points{}, queries{}, indices{};
  // With these two results of knn, each query has one row, of the features that it interpolates. A
  // packed batch also needs the search's offsets.
  Maybe<View> nearest{}, squared_distances{}, point_offsets{}, query_offsets{};
  std::vector<std::int64_t> widths{};
  std::vector<double> slopes{}, epsilons{};
  std::int64_t takes_batch = 0;  // a bit for each layer whose norm takes the batch's statistics
  double position_scale = 1;
  bool relative = false;
  DType dtype = DType::float32;
  AllowsTf32 tf32{};
  bool with_statistics = false;  // the rows of kernels::Statistic
  bool with_winners = false;     // with the statistics; only the same device's gradient reads them
  VICINO_FIELDS(MlpArgs, parameters, features, query_features, points, queries, indices, nearest,
                squared_distances, point_offsets, query_offsets, widths, slopes, epsilons,
                takes_batch, position_scale, relative, dtype, tf32, with_statistics, with_winners)

  // The first tensor with a row for each point.
  const View& of_points() const {
    if (features) return *features;
    if (!points) fail_value("features and points are both missing; give one or both");
    return *points;
  }
};

MlpArgs<TensorView> mlp_of(const MlpInputs& inputs, const Mlp& mlp);

struct GroupedMlp final : Operator {
  template <class View>
  using Args = MlpArgs<View>;
  static constexpr OpInfo info{
      .name = "grouped_mlp",
      .outputs = {"values", "statistics", "winners"},
      .contiguous = {"parameters", "points", "queries", "indices", "squared_distances"}};

  explicit GroupedMlp(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& source = args.of_points();
    const Maybe<View>& of_queries = args.indices ? args.indices : args.queries;
    const std::int64_t width = args.widths.at(args.widths.size() - 1);
    const auto for_queries = [&](DType type) {
      return of_queries ? per_row(*of_queries, {width}, type)
                        : layout(source, source.rank - 2, {1, width}, type);
    };
    std::vector views{for_queries(args.dtype)};
    if (args.with_statistics || args.with_winners) {
      const std::int64_t filters = std::reduce(args.widths.begin(), args.widths.end());
      views.push_back(
          layout(source, 0, {static_cast<int>(kernels::Statistic::end), filters}, DType::float32));
    }
    if (args.with_winners) views.push_back(for_queries(DType::int64));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::MlpWeights mlp{};  // without its statistics
  kernels::Groups groups{};
  kernels::FeatureRows features{}, query_features{};
  std::optional<GatherProblem> nearest;
  bool with_statistics, with_winners;
  bool tf32;
};

template <class View>
struct MlpGradientArgs {
  MlpArgs<View> forward;
  View gradient;  // of the values
  View statistics, winners;
  kernels::InputSums wanted{};
  Deterministic deterministic{};
  VICINO_FIELDS(MlpGradientArgs, forward, gradient, statistics, winners, wanted, deterministic)
};

// Each output is the gradient of the argument of its name. It is empty if that is absent, or if it
// is not wanted.
struct GroupedMlpGradient final : Operator {
  template <class View>
  using Args = MlpGradientArgs<View>;
  static constexpr OpInfo info{
      .name = "grouped_mlp_backward",
      .outputs = {"parameters", "features", "query_features", "points", "queries"},
      .contiguous = {"parameters", "points", "queries", "indices", "gradient", "statistics",
                     "winners"}};

  explicit GroupedMlpGradient(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const MlpArgs<View>& forward = args.forward;
    const auto like = [&](const Maybe<View>& input, bool is_wanted) {
      if (!input || !is_wanted) return layout(forward.parameters, 0, {0}, DType::float32);
      return layout(*input, input->rank, {}, input->dtype);
    };
    return {like(forward.parameters, true), like(forward.features, args.wanted.of_features),
            like(forward.query_features, args.wanted.of_features),
            like(forward.points, args.wanted.of_coordinates),
            like(forward.queries, args.wanted.of_coordinates && forward.points)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GroupedMlp forward;
  kernels::InputSums wanted;
  bool deterministic;
};

// The call's outputs after the first.
kernels::InputGradients input_gradients(const std::vector<TensorView>& outputs,
                                        const Buffers& buffers);

// The layout that should take the least time. Needs no GPU.
kernels::PassLayout choose_layout(kernels::MlpPass pass, const Limits& limits);

}  // namespace vicino::ops
