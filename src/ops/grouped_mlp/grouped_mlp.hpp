// An MLP on each neighbour's relative position and features, and the maximum over each ball, with
// no grouped tensor. Each layer is linear, then a batch norm and a ReLU. On the CPU, in float32.
#pragma once

#include "call/prepared.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino {

// Tensors are contiguous. The first layer's weight is only that of the positions.
struct MlpLayer {
  TensorView weight;  // (F,C)
  TensorView gain, bias;
  std::optional<TensorView> mean, variance;  // without them, it takes the batch's
  double epsilon;

  int filters() const { return static_cast<int>(weight.shape[0]); }
  int channels() const { return static_cast<int>(weight.shape[1]); }
};

struct GroupedRows {
  TensorView points, centres;           // (B,P,3) and (B,Q,3), in float32 or float64
  std::optional<TensorView> projected;  // (B,P,F): the first layer's product with the features
  TensorView indices, counts;           // of ball_query; a short ball repeats its first point
};

namespace ops {

// Its outputs are the values (B,Q,F), the means and the variances of all layers (2, sum of F) and,
// for a gradient, each maximum's slot and its sum before the last norm.
struct GroupedMlp final : Operator {
  GroupedMlp(const GroupedRows& rows, std::vector<MlpLayer> layers, bool keeps_winners);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GroupedRows rows;
  std::vector<MlpLayer> layers;
};

// Its outputs are the gradients of all parameters (each layer's weight, gain and bias in turn), of
// `projected`, and of the points and the centres, in float32.
struct GroupedMlpGradient final : Operator {
  // `forward` has its outputs bound, with the values' gradient in place of the values.
  GroupedMlpGradient(GroupedMlp forward, bool of_coordinates);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override { return forward.plan(limits); }

  GroupedMlp forward;
};

}  // namespace ops
}  // namespace vicino
