#pragma once

#include "points/clouds.hpp"
#include "sparse/integers.hpp"

namespace vicino::ops {

// A tensor of one axis in int32 or int64, on the device of the argument `beside`.
inline kernels::Integers check_list(const TensorView& list, const char* name, Device device,
                                    const char* beside) {
  check_tensor(list, name, device, beside);
  check_integers(list, name);
  if (list.rank != 1 || list.shape[0] > max_rows)
    fail_value(name, " has shape ", shape_of(list), "; it must have one axis, of at most ",
               max_rows);
  return {list.data, list.strides[0], list.dtype == DType::int64};
}

}  // namespace vicino::ops
