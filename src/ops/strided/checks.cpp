#include "ops/strided/checks.hpp"

#include <climits>
#include <cstdlib>
#include <numeric>

namespace vicino::ops {
namespace {

double count_of(const TensorView& tensor) {
  const auto sizes = sizes_of(tensor);
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

}  // namespace

void check_input(const TensorView& tensor, const char* name, Device device) {
  check_tensor(tensor, name, device, "x");
  check_count(tensor, name);
}

void check_count(const TensorView& tensor, const char* name) {
  double span = 1;
  for (int axis = 0; axis < tensor.rank; ++axis)
    span += std::abs(1.0 * tensor.strides[axis]) * (1.0 * tensor.shape[axis] - 1);
  if (is_empty(tensor) || std::max(span, count_of(tensor)) <= INT_MAX) return;
  fail_value(name, " has shape ", shape_of(tensor), ", and spans ", span,
             " elements; the limit is ", INT_MAX);
}

void check_floating(DType dtype, const char* name) {
  if (!is_floating(dtype)) fail_type(name, " is ", dtype, "; it must be a floating type");
}

int check_axis(std::int64_t axis, const TensorView& x, const char* name) {
  const int rank = std::max(x.rank, 1);
  return (check_size(axis, name, -rank, rank - 1) + rank) % rank;
}

TensorView check_shape(std::span<const std::int64_t> shape, DType dtype, Device device) {
  const TensorView layout(nullptr, dtype, shape, device);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
      count_of(layout) > 0x1p56) {
    fail_value("the output would have shape ", shape_of(layout), ", which no tensor can have");
  }
  return layout;
}

Strides broadcast(const TensorView& tensor, const char* name, std::span<const std::int64_t> shape) {
  Strides strides{};
  const int added = static_cast<int>(shape.size()) - tensor.rank;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (added >= 0 && tensor.shape[axis] == shape[added + axis]) {
      strides[added + axis] = tensor.strides[axis];
    } else if (added < 0 || tensor.shape[axis] != 1) {
      fail_value(name, " has shape ", shape_of(tensor), ", which does not broadcast to ",
                 shape_of(TensorView(nullptr, tensor.dtype, shape)));
    }
  }
  return strides;
}

TensorView choose_output(const Into<TensorView>& out, TensorView needed, const Strides& like) {
  if (out) {
    check_like(out->data == nullptr ? stand_in(*out) : *out, "out", needed, "the input");
    for (int axis = 0; axis < out->rank; ++axis) {
      if (out->strides[axis] == 0 && out->shape[axis] > 1 && !is_empty(*out))
        fail_value("out has a stride of 0 on axis ", axis, "; its elements must not overlap");
    }
    return *out;
  }
  // Slowest first. An axis that `like` repeats along says nothing of the order, and keeps its
  // place.
  std::array<int, TensorView::max_rank> order{};
  std::iota(order.begin(), order.end(), 0);
  for (int next = 1; next < needed.rank; ++next) {
    for (int place = next, before = next - 1; like[order[place]] != 0 && before >= 0; --before) {
      if (like[order[before]] == 0) continue;
      if (std::abs(like[order[before]]) >= std::abs(like[order[place]])) break;
      std::swap(order[before], order[place]);
      place = before;
    }
  }
  std::int64_t stride = 1;
  for (int place = needed.rank - 1; place >= 0; --place) {
    needed.strides[order[place]] = stride;
    stride *= std::max<std::int64_t>(needed.shape[order[place]], 1);
  }
  return needed;
}

}  // namespace vicino::ops
