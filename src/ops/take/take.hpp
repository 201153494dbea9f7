// Reads x at tensors of indices: torch's gather, index_select, embedding and advanced indexing.
#pragma once

#include "ops/strided/indexing.hpp"

namespace vicino::ops {

template <class View>
struct TakeArgs {
  View x;
  // For the first axes of x. They are broadcast to `shape`, and an absent one is the coordinate on
  // the axis of the same number.
  std::vector<Maybe<View>> indices;
  std::vector<SizeOf<View>> shape;  // the output has these axes, and then the rest of x
  bool wraps = false;               // a negative index counts from the end
  Into<View> out{};
  VICINO_FIELDS(TakeArgs, x, indices, shape, wraps, out)
};

struct Take final : Operator {
  template <class View>
  using Args = TakeArgs<View>;
  static constexpr OpInfo info{.name = "take", .outputs = {"values"}, .in_torch = false};

  explicit Take(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  TensorView x;
  Indexing indexing;
};

}  // namespace vicino::ops
