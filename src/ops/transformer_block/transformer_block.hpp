// A block of Point Transformer V3 after its sparse convolution, as one call in each direction:
//
//   x += norm(linear(convolved))
//   x += scale * linear(attention(linear(norm(x))))
//   x += scale * linear(gelu(linear(norm(x))))
//
// It serves eager calls, which are bound by the host. The engine has passes of its own.
#pragma once

#include "attention/block_params.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

template <class View>
struct TransformerBlockArgs {
  View x;          // (N, C), in float32 or in the type of `convolved`; C is a multiple of 8
  View convolved;  // likewise, in the type of the products
  // In the order in which the layers run: the five weights and the five biases, all of one type,
  // and then the three norms' weights and their biases. Any bias may be missing.
  std::vector<Maybe<View>> parameters{};
  std::array<double, 3> epsilons{1e-5, 1e-5, 1e-5};
  Maybe<View> scales{};  // (2, N, 1) float32
  std::int64_t heads = 1;
  Maybe<DType> attention_type{};  // by default that of the products
  View offsets, order;            // these and the rest are attention's
  Maybe<double> scale{};
  std::int64_t patch = 1;
  bool shrinks = false;
  VICINO_FIELDS(TransformerBlockArgs, x, convolved, parameters, epsilons, scales, heads,
                attention_type, offsets, order, scale, patch, shrinks)
};

class BlockRunner;

// Its steps are other operators, which run on memory that is known only when the call runs. A plan
// goes through them once before, to size the workspace.
class BlockOperator : public Operator {
 public:
  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 protected:
  explicit BlockOperator(const TransformerBlockArgs<TensorView>& args);
  ~BlockOperator() = default;

  std::function<void(BlockRunner&)> steps_;
};

// `kept` holds the activations that the gradient needs.
struct TransformerBlock final : BlockOperator {
  template <class View>
  using Args = TransformerBlockArgs<View>;
  static constexpr OpInfo info{.name = "transformer_block",
                               .outputs = {"values", "kept"},
                               .in_torch = false,
                               .contiguous = {"x", "convolved", "parameters", "scales"},
                               .in_engine = false};

  explicit TransformerBlock(const Args<TensorView>& args);

  // Whether a block may have these sizes. `hidden` is its MLP's width.
  static bool serves(kernels::i64 rows, kernels::i64 channels, kernels::i64 hidden);
};

template <class View>
struct TransformerBlockGradientArgs {
  View gradient, kept;
  TransformerBlockArgs<View> forward;
  bool of_linears = true;
  VICINO_FIELDS(TransformerBlockGradientArgs, gradient, kept, forward, of_linears)
};

// The parameters' gradients are float32. Those of the biases and the norms share `of_vectors`.
// Without `of_linears`, those of the linear layers may be missing or unwritten.
struct TransformerBlockGradient final : BlockOperator {
  template <class View>
  using Args = TransformerBlockGradientArgs<View>;
  static constexpr OpInfo info{
      .name = "transformer_block_backward",
      .outputs = {"of_x", "of_convolved", "of_vectors", "of_encoding", "of_qkv", "of_projection",
                  "of_widening", "of_narrowing"},
      .in_torch = false,
      .contiguous = {"gradient", "x", "convolved", "parameters", "scales"},
      .in_engine = false};

  explicit TransformerBlockGradient(const Args<TensorView>& args);

  // The sizes of the parts of `of_vectors`, and the part of each parameter after the weights.
  static std::pair<std::vector<kernels::i64>, std::vector<int>> vector_parts(kernels::i64 channels,
                                                                             kernels::i64 hidden);
};

}  // namespace vicino::ops
