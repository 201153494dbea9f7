#pragma once

#include <optional>

#include "vicino/tensor.hpp"

namespace vicino {

/// The space-filling curves of Point Transformer V3. A transposed one exchanges i and j.
enum class Curve { z, z_transposed, hilbert, hilbert_transposed };

/// The bytes of workspace that `curve_order` needs; 0 on the CPU.
std::size_t curve_order_workspace_size(const TensorView& sites);

/// Writes the rows of `sites` (V,4) to `order` (V), cloud by cloud and along the curve. Both are
/// int32, and `order` is contiguous. Ties keep their rows' order, and padding comes last.
void curve_order(const TensorView& sites, Curve curve, const TensorView& order,
                 const Execution& execution = {});

/// Run i is `order[offsets[i]:offsets[i + 1]]`, or without an order, those rows themselves.
struct AttentionInputs {
  TensorView qkv;  ///< (N,3,H,D) in float16, bfloat16 or float32, with any strides; D is 1 to 128
  TensorView offsets;                 ///< (R+1), int32 or int64
  std::optional<TensorView> order{};  ///< (P), int32 or int64; without one, P is N
  std::optional<double> scale{};      ///< of the scores; by default 1 / sqrt(D)
};

/// Contiguous tensors.
struct AttentionOutputs {
  TensorView values;                     ///< (N,H,D), of qkv's type
  std::optional<TensorView> log_sums{};  ///< (H,P) in float32, which the gradient needs
};

std::size_t attention_workspace_size(const AttentionInputs& inputs);

/// Softmax attention within each run. A row that comes twice keeps the result of its first place,
/// and a row in no run gets zeros.
void attention(const AttentionInputs& inputs, const AttentionOutputs& outputs,
               const Execution& execution = {});

std::size_t attention_gradient_workspace_size(const AttentionInputs& inputs,
                                              const TensorView& of_values);

/// Writes the gradient of qkv to `of_qkv`, which is contiguous. `outputs` are the forward call's.
void attention_gradient(const AttentionInputs& inputs, const AttentionOutputs& outputs,
                        const TensorView& of_values, const TensorView& of_qkv,
                        const Execution& execution = {});

}  // namespace vicino
