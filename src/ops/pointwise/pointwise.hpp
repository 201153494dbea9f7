// A fused pointwise expression. It is also the engine's copy, cast, fill and transposition.
#pragma once

#include "ops/pointwise/formula.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

template <class View>
struct PointwiseArgs {
  std::vector<View> operands;  // each is broadcast to `shape`
  std::string expression;
  std::vector<SizeOf<View>> shape;
  std::vector<SizeOf<View>> sizes{};  // integers that the expression reads
  Into<View> out{};
  VICINO_FIELDS(PointwiseArgs, operands, expression, shape, sizes, out)
};

struct Pointwise final : Operator {
  template <class View>
  using Args = PointwiseArgs<View>;
  static constexpr OpInfo info{.name = "pointwise", .outputs = {"values"}, .in_torch = false};

  explicit Pointwise(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  // For another operator whose plan includes this one. `bind` sets the address of each track that
  // is known only when the call runs.
  using Addresses = std::array<const void*, kernels::max_tracks>;
  using Bind = std::function<void(const Buffers&, Addresses&)>;
  void add_launches(Prepared& call, const Bind& bind) const;

  // The axis along which an operand is contiguous while the output is not, or 0.
  int transposed_axis() const;

  std::shared_ptr<const Formula> formula;
  std::vector<TensorView> tensors;  // by track; a coordinate has no data
  std::array<kernels::i64, max_sizes> sizes{};
  Space space;
};

// Copies `from` into `to`, with a cast if their types differ. `to` may lack its data.
Pointwise copy_into(const TensorView& to, const TensorView& from);

}  // namespace vicino::ops
