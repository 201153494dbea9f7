// Laying out workspaces, and reading rows in wide loads.
#pragma once

#include <bit>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "points/clouds.hpp"

namespace vicino::plan {

// Adds an array to a workspace of `size` bytes, and returns its offset.
inline std::size_t append(std::size_t& size, std::size_t count, std::size_t item_size) {
  return std::exchange(size, size + kernels::round_up<std::size_t>(count * item_size, 128));
}

// The widest load, up to 16 bytes, for which the rows of `features` and of some contiguous tensors
// are all aligned.
inline int vector_width(const kernels::Rows& features, kernels::Type type, int channels,
                        std::initializer_list<const void*> contiguous) {
  using kernels::u64;
  if (features.column_stride != 1) return 1;
  const auto element = static_cast<u64>(kernels::size_of(type));
  const u64 strides = channels | features.cloud_stride | features.row_stride;
  u64 bytes = std::bit_cast<u64>(features.data) | strides * element | 16;
  for (const void* data : contiguous) bytes |= std::bit_cast<u64>(data);
  return static_cast<int>((u64{1} << std::countr_zero(bytes)) / element);
}

}  // namespace vicino::plan
