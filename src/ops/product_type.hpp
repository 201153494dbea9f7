// The types that matrix products take.
#pragma once

#include "base/fail.hpp"
#include "base/tensor.hpp"

namespace vicino::ops {

inline kernels::Type check_product_type(const TensorView& tensor, const char* name) {
  if (!is_floating(tensor.dtype) || tensor.dtype == DType::float64)
    fail_type(name, " is ", tensor.dtype, "; it must be float16, bfloat16 or float32");
  return kernel_type(tensor.dtype);
}

// Calls `visit` with a value of the C++ type that stores one of those.
template <class Visit>
void with_product_type(kernels::Type type, Visit visit) {
  if (type == kernels::Type::float32) return visit(float{});
  type == kernels::Type::float16 ? visit(kernels::Float16{}) : visit(kernels::BFloat16{});
}

}  // namespace vicino::ops
