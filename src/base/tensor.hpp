// Facts about tensor views, and their parts as they appear in messages.
#pragma once

#include <ostream>
#include <string>

#include "types.hpp"
#include "vicino/tensor.hpp"

namespace vicino {

std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, Device device);

// "(4, 512, 3)"
std::string shape_of(const TensorView& tensor);

std::int64_t element_count(const TensorView& tensor);
bool is_empty(const TensorView& tensor);
bool is_contiguous(const TensorView& tensor);

inline bool is_floating(DType dtype) { return dtype <= DType::float64; }

// Types are numbered alike in the public API and in the kernels.
inline kernels::Type kernel_type(DType dtype) { return static_cast<kernels::Type>(dtype); }
inline DType public_type(kernels::Type type) { return static_cast<DType>(type); }

inline int size_of(DType dtype) { return kernels::size_of(kernel_type(dtype)); }

// Calls `visit` with a value of the C++ type that stores `type`, which is a floating one.
template <class Visit>
decltype(auto) with_stored(kernels::Type type, Visit&& visit) {
  switch (type) {
    case kernels::Type::float32: return visit(float{});
    case kernels::Type::float64: return visit(double{});
    case kernels::Type::float16: return visit(kernels::Float16{});
    default: return visit(kernels::BFloat16{});
  }
}

// The same for every type.
template <class Visit>
decltype(auto) with_any_stored(kernels::Type type, Visit&& visit) {
  switch (type) {
    case kernels::Type::int32: return visit(int{});
    case kernels::Type::int64: return visit(kernels::i64{});
    case kernels::Type::int8: return visit(kernels::i8{});
    case kernels::Type::uint16: return visit(kernels::u16{});
    case kernels::Type::uint8:
    case kernels::Type::boolean: return visit(kernels::u8{});
    default: return with_stored(type, visit);
  }
}

}  // namespace vicino
