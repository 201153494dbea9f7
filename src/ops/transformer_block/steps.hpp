// The steps of an eager transformer block that are no operators of their own. They trust their
// arguments, which transformer_block.cpp has checked or made, and hold their own outputs.
#pragma once

#include "attention/block_params.hpp"
#include "call/prepared.hpp"

namespace vicino::ops {

struct BlockStep : Operator {
  explicit BlockStep(Device on) {
    device = on;
    runs_when_empty = true;
  }

 protected:
  ~BlockStep() = default;
};

struct ConvertArrays final : BlockStep {
  static constexpr OpInfo info{.name = "convert_arrays", .outputs = {}};

  ConvertArrays(Device on, DType from, DType to)
      : BlockStep(on), types{kernel_type(from), kernel_type(to)} {}

  // `scales` has one for each row of `to`.
  ConvertArrays& add(const void* from, const TensorView& to, const float* scales = nullptr);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::ConversionTypes types;
  kernels::Conversions params{};
  int count = 0;
};

// out = x times the weight, transposed, plus the bias. Without a bias it is the backward pass, in
// which the weight is not transposed.
struct BlockProduct final : BlockStep {
  static constexpr OpInfo info{.name = "block_product", .outputs = {}};

  struct After {
    kernels::AfterProduct kind = kernels::AfterProduct::stored;
    void* other = nullptr;
    const float* scales = nullptr;
  };

  BlockProduct(const TensorView& x, const TensorView& weight, const TensorView* bias,
               const TensorView& out, const After& after);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  DType dtype;
  kernels::BlockProductConfig config;  // without its tile
  kernels::BlockProductParams params;
};

struct BlockWeightGradients final : BlockStep {
  static constexpr OpInfo info{.name = "block_weight_gradients", .outputs = {}};

  BlockWeightGradients(Device on, DType dtype, const kernels::LinearGradients& params)
      : BlockStep(on), dtype(dtype), params(params) {}

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  DType dtype;
  kernels::LinearGradients params;
};

}  // namespace vicino::ops
