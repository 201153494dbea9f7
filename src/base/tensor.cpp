#include "base/tensor.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/fail.hpp"

namespace vicino {

TensorView::TensorView(const void* data, DType dtype, std::span<const std::int64_t> shape,
                       Device device)
    : data(const_cast<void*>(data)),
      dtype(dtype),
      device(device),
      rank(static_cast<int>(shape.size())) {
  if (rank > max_rank)
    fail_value("a tensor has ", rank, " axes; at most ", max_rank, " are allowed");
  std::uint64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    this->shape[axis] = shape[axis];
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= shape[axis];
  }
}

std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr std::array names{"float16", "bfloat16", "float32", "float64", "int32",
                             "int64",   "int8",     "uint16",  "uint8",   "bool"};
  return out << names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cuda() ? out << "cuda:" << device.ordinal : out << "cpu";
}

std::string shape_of(const TensorView& tensor) {
  std::string text = "(";
  for (int axis = 0; axis < tensor.rank; ++axis) {
    text += concat(axis == 0 ? "" : ", ", tensor.shape.at(axis));
  }
  return text + (tensor.rank == 1 ? ",)" : ")");
}

std::int64_t element_count(const TensorView& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.begin() + tensor.rank, std::int64_t{1},
                         std::multiplies());
}

bool is_empty(const TensorView& tensor) {
  return std::count(tensor.shape.begin(), tensor.shape.begin() + tensor.rank, 0) > 0;
}

bool is_contiguous(const TensorView& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return is_empty(tensor);
    stride *= tensor.shape[axis];
  }
  return true;
}

}  // namespace vicino
