// Arithmetic on shapes and strides.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.hpp"

namespace vicino::engine {

// Axes from the outermost in memory.
using Order = std::vector<int>;

Order row_major(int rank);
Order channels_last(int rank);
Order order_of(const TensorView& view);
Order inverse_of(const Order& permutation);

bool has_type_and_shape(const TensorView& view, const TensorView& like);

// The same sizes and type, without gaps and without data.
TensorView dense(TensorView like, const Order& order);

bool is_dense(const TensorView& view, const Order& order);

// From its first element to the end of its last.
std::size_t bytes_of(const TensorView& view);

// The same elements in the shape of `like`, if strides can express that.
std::optional<TensorView> reshaped(const TensorView& view, const TensorView& like);

TensorView permuted(const TensorView& view, const Order& axes);
TensorView sliced(TensorView view, int axis, std::int64_t start, std::int64_t length,
                  std::int64_t step = 1);
TensorView expanded(const TensorView& view, const TensorView& like);

}  // namespace vicino::engine
