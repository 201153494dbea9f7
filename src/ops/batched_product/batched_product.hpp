// torch.matmul of two batches of matrices.
#pragma once

#include "call/prepared.hpp"
#include "product/batched_params.hpp"

namespace vicino::ops {

// All three have the same batch axes, up to three, and any strides. A stride of 0 broadcasts.
template <class View>
struct BatchedProductArgs {
  View a;  // (..., M, K)
  View b;  // (..., K, N)
  bool tf32 = false;
  Into<View> out{};
  VICINO_FIELDS(BatchedProductArgs, a, b, tf32, out)
};

struct BatchedProduct final : Operator {
  template <class View>
  using Args = BatchedProductArgs<View>;
  static constexpr OpInfo info{.name = "batched_product", .outputs = {"values"}, .in_torch = false};

  explicit BatchedProduct(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {per_row(args.a, {size_from_end(args.b, 1)}, args.a.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::BatchedParams params{};
  kernels::Type type;
  bool tf32;
};

}  // namespace vicino::ops
