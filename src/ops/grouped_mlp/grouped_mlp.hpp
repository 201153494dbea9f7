// An MLP on each neighbour's row, and the maximum over each group, with no grouped tensor.
#pragma once

#include "call/prepared.hpp"
#include "mlp/params.hpp"
#include "ops/gather/gather.hpp"
#include "vicino/mlp.hpp"

namespace vicino::ops {

enum class MlpResults { values, statistics, winners };  // each includes those before

// What decides the outputs' shapes. Absent tensors are null.
template <class View>
struct MlpViews {
  const View *indices, *features, *points, *queries, *query_features;

  // The first with a row for each point, and for each query.
  const View* of_points() const { return features != nullptr ? features : points; }
  const View* of_queries() const { return indices != nullptr ? indices : queries; }
};

// Its outputs are the values, the rows of kernels::Statistic, and the winners, which only the same
// device's gradient can read.
struct GroupedMlp final : Operator {
  // `batch` has a bit for each layer that takes the batch's statistics. With `nearest`, whose
  // search has run, each query has one row, of the features that it interpolates. That call has no
  // gradient.
  GroupedMlp(const MlpInputs& inputs, const Mlp& mlp, MlpResults results = MlpResults::values,
             kernels::u32 batch = 0, const std::optional<GatherProblem>& nearest = {});

  template <class View>
  static std::vector<View> layouts(const MlpViews<View>& given, const std::vector<MlpLayer>& layers,
                                   DType dtype, MlpResults results) {
    const auto for_queries = [&](std::int64_t width, DType type) {
      if (given.of_queries() != nullptr) return per_row(*given.of_queries(), {width}, type);
      return layout(*given.of_points(), given.of_points()->rank - 2, {1, width}, type);
    };
    const View values = for_queries(layers.back().width, dtype);
    if (results == MlpResults::values) return {values};
    std::int64_t filters = 0;
    for (const MlpLayer& layer : layers) filters += layer.width;
    return {values,
            layout(values, 0, {static_cast<int>(kernels::Statistic::end), filters}, DType::float32),
            for_queries(results == MlpResults::winners ? layers.back().width : 0, DType::int64)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  MlpInputs inputs;
  kernels::MlpWeights mlp{};  // without its statistics
  kernels::Groups groups{};
  kernels::FeatureRows features{}, query_features{};
  std::optional<GatherProblem> nearest;
  MlpResults results;
  bool tf32;
};

// Its outputs are the gradients of the parameters, the features, the query features, the points and
// the queries. One that is not wanted, or has no input, is empty.
struct GroupedMlpGradient final : Operator {
  // `forward` has its outputs bound, with the values' gradient in place of the values.
  GroupedMlpGradient(const GroupedMlp& forward, kernels::InputSums wanted, bool deterministic);

  template <class View>
  static std::vector<View> layouts(const MlpViews<View>& given, const View& parameters,
                                   kernels::InputSums wanted) {
    const auto like = [&](const View* input, bool is_wanted) {
      if (input == nullptr || !is_wanted) return layout(parameters, 0, {0}, DType::float32);
      return layout(*input, input->rank, {}, input->dtype);
    };
    return {like(&parameters, true), like(given.features, wanted.of_features),
            like(given.query_features, wanted.of_features),
            like(given.points, wanted.of_coordinates),
            like(given.queries, wanted.of_coordinates && given.points != nullptr)};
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
