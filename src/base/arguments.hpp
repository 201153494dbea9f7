// Checks that all operators share.
#pragma once

#include <cstddef>

#include "base/fail.hpp"
#include "base/layout.hpp"
#include "base/tensor.hpp"

namespace vicino::ops {

// The view describes real memory on `device`, the device of the argument `beside`.
void check_tensor(const TensorView& tensor, const char* name, Device device, const char* beside);

// It also has the type and the shape of `needed`.
void check_like(const TensorView& tensor, const char* name, const TensorView& needed,
                const char* beside);

// It is also contiguous. Returns its data.
void* check_contiguous(const TensorView& tensor, const char* name, const TensorView& needed);

// A layout that passes the checks of a tensor, for one of which only the shape and type matter.
inline TensorView stand_in(TensorView layout) {
  alignas(16) static char nowhere;
  layout.data = &nowhere;
  return layout;
}

// The size of the last axis, or 0 if there is none.
std::int64_t columns_of(const TensorView& tensor);

int check_size(std::int64_t value, const char* name, std::int64_t least, std::int64_t most);

// A public enumerator, as the kernels' one of the same number.
template <class Inner, class Public>
Inner check_choice(Public value, Public last, const char* name, const char* type) {
  if (value < Public{} || value > last) {
    fail_value(name, " is ", static_cast<int>(value), "; it must be one of ", type, "'s values");
  }
  return static_cast<Inner>(value);
}

void check_workspace(const Execution& execution, std::size_t needed);

}  // namespace vicino::ops
