// What softmax and layer normalization share: all but their checks.
#pragma once

#include "general/normalize.hpp"
#include "ops/strided/checks.hpp"

namespace vicino::ops {

struct NormalizedRows {
  kernels::Normalization kind{};
  TensorView x, out;
  int axis = 0;
  int length = 1;
  Space others;  // the other axes; its tracks are x and the output
  Maybe<TensorView> weight, bias;
  double epsilon = 0;

  NormalizedRows() = default;
  NormalizedRows(kernels::Normalization kind, const TensorView& x, std::int64_t axis,
                 const Maybe<DType>& dtype, const Into<TensorView>& out);

  void on_cpu(void* to) const;
  Prepared plan() const;
};

}  // namespace vicino::ops
