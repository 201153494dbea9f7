// Checks that all operators share.
#pragma once

#include <cstddef>

#include "base/tensor.hpp"

namespace vicino::ops {

// The view describes real memory on `device`, the device of the argument `beside`.
void check_tensor(const TensorView& tensor, const char* name, Device device, const char* beside);

// It also has the type and the shape of `needed`.
void check_like(const TensorView& tensor, const char* name, const TensorView& needed,
                const char* beside);

void check_workspace(const Execution& execution, std::size_t needed);

}  // namespace vicino::ops
