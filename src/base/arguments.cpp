#include "base/arguments.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace vicino::ops {

void check_tensor(const TensorView& tensor, const char* name, Device device, const char* beside) {
  if (tensor.rank < 0 || tensor.rank > TensorView::max_rank) {
    fail_value(name, " has rank ", tensor.rank, "; it must be from 0 to ", TensorView::max_rank);
  }
  if (tensor.device != device) {
    fail_value(name, " is on ", tensor.device, ", but ", beside, " is on ", device,
               "; both must be on one device");
  }
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] < 0) fail_value(name, " has the negative shape ", shape_of(tensor));
  }
  if (tensor.data == nullptr && !is_empty(tensor)) {
    fail_value(name, " has shape ", shape_of(tensor), " but no data");
  }
  if ((std::bit_cast<std::uintptr_t>(tensor.data) & (size_of(tensor.dtype) - 1)) != 0) {
    fail_value(name, " is misaligned; ", tensor.dtype, " data must start at a multiple of ",
               size_of(tensor.dtype), " bytes");
  }
}

void check_workspace(const Execution& execution, std::size_t needed) {
  if (needed == 0) return;
  const std::size_t size = execution.workspace == nullptr ? 0 : execution.workspace_size;
  if (size < needed) fail_value("workspace has ", size, " bytes; this call needs ", needed);
  if (std::bit_cast<std::uintptr_t>(execution.workspace) % 16 != 0) {
    fail_value("workspace is misaligned; it must start at a multiple of 16 bytes");
  }
}

void check_like(const TensorView& tensor, const char* name, const TensorView& needed,
                const char* beside) {
  check_tensor(tensor, name, needed.device, beside);
  if (tensor.dtype != needed.dtype) {
    fail_type(name, " is ", tensor.dtype, "; it must be ", needed.dtype);
  }
  if (tensor.rank != needed.rank ||
      !std::equal(needed.shape.begin(), needed.shape.begin() + needed.rank, tensor.shape.begin())) {
    fail_value(name, " has shape ", shape_of(tensor), "; it must be ", shape_of(needed));
  }
}

void* check_contiguous(const TensorView& tensor, const char* name, const TensorView& needed) {
  check_like(tensor, name, needed, "the input");
  if (!is_contiguous(tensor)) fail_value(name, " has gaps or another order; it must be contiguous");
  return tensor.data;
}

std::int64_t columns_of(const TensorView& tensor) {
  return tensor.rank < 1 || tensor.rank > TensorView::max_rank ? 0 : tensor.shape[tensor.rank - 1];
}

int check_size(std::int64_t value, const char* name, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    fail_value(name, " is ", value, "; it must be from ", least, " to ", most);
  }
  return static_cast<int>(value);
}

}  // namespace vicino::ops
