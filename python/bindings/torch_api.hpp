// torch, through its Python interface, so that one build serves every version of it.
#pragma once

#include "arrays.hpp"

namespace vicino::python::torch {

// Never imports torch: if nobody has, the object is no tensor.
bool is_tensor(nb::handle object);

// Whether torch must see a call on these: one is of a subclass, or a tracer, a dispatch mode
// or a transform is at work. This does not know of torch.compile, which reads Python instead.
bool is_traced(const nb::args& objects);

// The same, or one of them needs a gradient.
bool is_watched(const nb::args& objects);

TensorView view_of(nb::handle tensor, const char* name);
void* data_of(nb::handle tensor);
DType dtype_of(nb::handle tensor, const char* name);
DType dtype_from(nb::handle dtype, const char* name);
Array new_tensor(const Array& like, const TensorView& layout);
nb::handle dtype_object(DType dtype);
void* current_stream(Device device);

// Whether sums must have the same bits on every run, at some cost.
bool wants_determinism();

// In matrix products on a GPU.
bool allows_tf32();

}  // namespace vicino::python::torch
