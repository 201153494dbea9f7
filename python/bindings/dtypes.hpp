#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "base/tensor.hpp"

namespace vicino::python {

struct DTypeInfo {
  DType dtype;
  const char* name;  // in NumPy and in torch
  int dlpack_code;
};

// In DType's order.
inline constexpr std::array<DTypeInfo, 10> dtypes{{{DType::float16, "float16", 2},
                                                   {DType::bfloat16, "bfloat16", 4},
                                                   {DType::float32, "float32", 2},
                                                   {DType::float64, "float64", 2},
                                                   {DType::int32, "int32", 0},
                                                   {DType::int64, "int64", 0},
                                                   {DType::int8, "int8", 0},
                                                   {DType::uint16, "uint16", 1},
                                                   {DType::uint8, "uint8", 1},
                                                   {DType::boolean, "bool", 6}}};

inline const DTypeInfo& info_of(DType dtype) { return dtypes.at(static_cast<std::size_t>(dtype)); }

// Both raise.
[[noreturn]] void unknown_dtype(const char* name, const std::string& came);
[[noreturn]] void too_many_axes(const char* name, std::size_t rank);

}  // namespace vicino::python
