#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "vicino/tensor.hpp"

namespace vicino {

/// A linear map, a batch norm and a leaky ReLU.
struct MlpLayer {
  std::int64_t width;
  double slope = 0;  ///< below zero: 0 for ReLU, and 1 for no activation
  double epsilon = 1e-5;
};

struct Mlp {
  std::vector<MlpLayer> layers;  ///< up to 32
  /// A float32 vector. It has each layer's weight (width, inputs), and then its norm's weight,
  /// bias, mean and variance. That is the order of a state dict's floats.
  TensorView parameters;
  DType dtype = DType::float32;  ///< of the products and the result, or float16 or bfloat16
  bool tf32 = false;             ///< a GPU may round float32 operands to TF32
};

/// A neighbour's row is its position relative to its query, its features, and its query's features.
/// Any part may be missing. Tensors have a batch axis B, or all lack it. Only features may have
/// gaps.
struct MlpInputs {
  /// (B,Q,K), int32 or int64, with -1 for none. Without them and without queries, each cloud's
  /// valid points are one group. Without them and without points, each valid query has its own row
  /// alone.
  std::optional<TensorView> indices{};
  std::optional<TensorView> features{};        ///< (B,P,C), of any floating type
  std::optional<TensorView> points{};          ///< (B,P,3), float32 or float64
  std::optional<TensorView> queries{};         ///< (B,Q,3), of the same type
  std::optional<TensorView> query_features{};  ///< (B,Q,D)
  double position_scale = 1;                   ///< multiplies the relative positions
  bool relative = false;  ///< subtract the query's features from each neighbour's, as EdgeConv does
  /// For a packed batch, as in the search that gave the indices. Tensors then have no batch axis.
  std::optional<TensorView> point_offsets{}, query_offsets{};
};

std::size_t grouped_mlp_workspace_size(const MlpInputs& inputs, const Mlp& mlp);

/// For each query, the maximum of the MLP over its neighbours' rows, or zeros if it has none. `out`
/// is (B,Q,width) and contiguous. No grouped tensor is made.
void grouped_mlp(const MlpInputs& inputs, const Mlp& mlp, const TensorView& out,
                 const Execution& execution = {});

}  // namespace vicino
