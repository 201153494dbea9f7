// A copy of x that is changed at tensors of indices: torch's scatter, index_put and index_add.
#pragma once

#include "ops/strided/indexing.hpp"

namespace vicino::ops {

template <class View>
struct PutArgs {
  View x;
  std::vector<Maybe<View>> indices;  // these two are as in Take
  std::vector<SizeOf<View>> shape;
  View values;                                        // broadcast to the shape that Take would give
  kernels::PutKind kind = kernels::PutKind::replace;  // of repeated indices, the last one replaces
  bool wraps = false;
  Into<View> out{};
  VICINO_FIELDS(PutArgs, x, indices, shape, values, kind, wraps, out)
};

struct Put final : Operator {
  template <class View>
  using Args = PutArgs<View>;
  static constexpr OpInfo info{.name = "put", .outputs = {"values"}, .in_torch = false};

  explicit Put(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  TensorView x, values;
  kernels::PutKind kind;
  TensorView target;  // what the values go into: the output, or a copy of x in the computed type
  Indexing indexing;
};

}  // namespace vicino::ops
