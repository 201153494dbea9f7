#include "engine/views.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"

namespace vicino::engine {

Order row_major(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(int rank) {
  Order order = row_major(rank);
  if (rank >= 3) std::rotate(order.end() - 3, order.end() - 2, order.end());
  return order;
}

Order order_of(const TensorView& view) {
  Order order = row_major(view.rank);
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return view.strides.at(axis); });
  return order;
}

Order inverse_of(const Order& permutation) {
  Order inverse(permutation.size());
  for (int axis = 0; axis < std::ssize(permutation); ++axis) inverse.at(permutation[axis]) = axis;
  return inverse;
}

bool has_type_and_shape(const TensorView& view, const TensorView& like) {
  return view.dtype == like.dtype && view.rank == like.rank &&
         std::equal(view.shape.begin(), view.shape.begin() + view.rank, like.shape.begin());
}

TensorView dense(TensorView like, const Order& order) {
  like.data = nullptr;
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    like.strides.at(*axis) = stride;
    stride *= std::max<std::int64_t>(like.shape.at(*axis), 1);
  }
  return like;
}

bool is_dense(const TensorView& view, const Order& order) {
  return is_contiguous(permuted(view, order));
}

std::size_t bytes_of(const TensorView& view) {
  if (is_empty(view)) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < view.rank; ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  return (last + 1) * size_of(view.dtype);
}

// From the innermost axis on, each new axis takes a share of a run of old axes that lie one within
// the other without gaps.
std::optional<TensorView> reshaped(const TensorView& view, const TensorView& like) {
  if (element_count(view) != element_count(like))
    fail_value("a value of shape ", shape_of(view), " cannot take the shape ", shape_of(like));
  TensorView out = dense(like, row_major(like.rank));
  out.data = view.data;
  if (is_empty(view)) return out;
  int old_axis = view.rank;
  std::int64_t left = 1;    // elements of the run that no new axis has taken
  std::int64_t stride = 1;  // between those
  for (int axis = out.rank - 1; axis >= 0; --axis) {
    while (left % out.shape[axis] != 0) {
      if (view.shape.at(--old_axis) == 1) continue;
      if (left == 1) stride = view.strides[old_axis];
      if (view.strides[old_axis] != stride * left) return std::nullopt;
      left *= view.shape[old_axis];
    }
    out.strides[axis] = stride;
    stride *= out.shape[axis];
    left /= out.shape[axis];
  }
  return out;
}

TensorView permuted(const TensorView& view, const Order& axes) {
  if (!std::ranges::is_permutation(axes, row_major(view.rank)))
    fail_value("the axes of a permutation do not fit the shape ", shape_of(view));
  TensorView out = view;
  for (int axis = 0; axis < view.rank; ++axis) {
    out.shape[axis] = view.shape[axes[axis]];
    out.strides[axis] = view.strides[axes[axis]];
  }
  return out;
}

TensorView sliced(TensorView view, int axis, std::int64_t start, std::int64_t length,
                  std::int64_t step) {
  const bool has_axis = axis >= 0 && axis < view.rank;
  const std::int64_t size = has_axis ? view.shape[axis] : 0;
  if (!has_axis || (length > 0 && (start < 0 || step < 1 || start >= size ||
                                   length - 1 > (size - 1 - start) / step))) {
    fail_value("a slice of ", length, " from ", start, " is outside axis ", axis, " of the shape ",
               shape_of(view));
  }
  view.shape.at(axis) = length;
  if (!is_empty(view))
    view.data = static_cast<char*>(view.data) + start * view.strides[axis] * size_of(view.dtype);
  view.strides[axis] *= step;
  return view;
}

TensorView expanded(const TensorView& view, const TensorView& like) {
  if (view.rank > like.rank)
    fail_value("a value of shape ", shape_of(view), " cannot expand to ", shape_of(like));
  TensorView out = like;
  out.data = view.data;
  for (int axis = 0; axis < like.rank; ++axis) {
    const int from = axis - (like.rank - view.rank);
    const bool is_kept = from >= 0 && view.shape[from] == like.shape[axis];
    if (from >= 0 && !is_kept && view.shape[from] != 1)
      fail_value("a value of shape ", shape_of(view), " cannot expand to ", shape_of(like));
    out.strides[axis] = is_kept ? view.strides[from] : 0;
  }
  return out;
}

}  // namespace vicino::engine
