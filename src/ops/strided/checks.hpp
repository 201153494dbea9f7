// Checks and output layouts that the general operators share.
#pragma once

#include "call/prepared.hpp"
#include "ops/strided/space.hpp"

namespace vicino::ops {

// It describes real memory, and passes check_count.
void check_input(const TensorView& tensor, const char* name, Device device);

void check_floating(DType dtype, const char* name);

// It may count from the end. A tensor without axes has an axis 0, as in torch.
int check_axis(std::int64_t axis, const TensorView& x, const char* name);

// A contiguous tensor without data.
TensorView check_shape(std::span<const std::int64_t> shape, DType dtype, Device device);

// It has, and spans, fewer than 2^31 elements, so that a kernel's offsets can be 32-bit.
void check_count(const TensorView& tensor, const char* name);

// The strides that broadcast `tensor` to `shape`, as NumPy does.
Strides broadcast(const TensorView& tensor, const char* name, std::span<const std::int64_t> shape);

// `out` if there is one, which must have the shape and type of `needed` and may lack its data.
// Otherwise `needed`, dense, with its axes in the memory order of the strides `like`.
TensorView choose_output(const Into<TensorView>& out, TensorView needed, const Strides& like);

}  // namespace vicino::ops
