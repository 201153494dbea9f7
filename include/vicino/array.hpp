#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "vicino/view.hpp"

namespace vicino {

/// A result that owns its elements, in host memory and in row-major order.
template <class T>
class Array {
 public:
  using value_type = T;

  Array() = default;

  /// The elements start uninitialized.
  explicit Array(std::vector<std::int64_t> shape) : shape_(std::move(shape)), size_(1) {
    constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max() / sizeof(T);
    for (const std::int64_t side : shape_) {
      if (side < 0 || (side > 0 && size_ > most / side)) {
        throw Error(Error::Kind::value, "an array's shape holds " + std::to_string(side) +
                                            "; sizes must be 0 or more, and fit in memory");
      }
      size_ *= side;
    }
    elements_ = std::make_unique_for_overwrite<T[]>(size_);
  }

  Array(const Array& other) : Array(other.shape_) {
    std::copy(other.begin(), other.end(), begin());
  }
  Array(Array&& other) noexcept { swap(other); }
  Array& operator=(Array other) noexcept {
    swap(other);
    return *this;
  }
  ~Array() = default;

  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t rows() const { return shape_.empty() ? 1 : shape_[0]; }  ///< the first axis
  std::int64_t size() const { return size_; }                           ///< all elements

  T* data() { return elements_.get(); }
  const T* data() const { return elements_.get(); }
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  T* end() { return data() + size_; }
  const T* end() const { return data() + size_; }

  /// Element i of all. Like the two below, it checks no bounds.
  T& operator[](std::int64_t i) { return data()[i]; }
  const T& operator[](std::int64_t i) const { return data()[i]; }

  /// Of an array with two axes.
  T& operator()(std::int64_t row, std::int64_t column) { return data()[row * shape_[1] + column]; }
  const T& operator()(std::int64_t row, std::int64_t column) const {
    return data()[row * shape_[1] + column];
  }

  /// The elements under index i of the first axis.
  std::span<const T> row(std::int64_t i) const {
    const std::int64_t width = size_ / rows();
    return {data() + i * width, data() + (i + 1) * width};
  }

  View<T> view() { return {data(), shape_}; }
  View<const T> view() const { return {data(), shape_}; }

  /// A copy with one `Row` for each row, such as `to<Eigen::Vector3f>()` of an (N,3) array. A
  /// struct's other members are value-initialized.
  template <class Row = T>
  std::vector<Row> to() const {
    std::vector<Row> copy(rows());
    const auto target = vicino::view(copy);
    static_assert(std::same_as<typename decltype(target)::value_type, T>,
                  "a row must have the array's element type");
    const TensorView out = target;
    const std::int64_t columns = out.rank == 1 ? 1 : out.shape[1];
    if (rows() * columns != size_) {
      throw Error(Error::Kind::value, "the array's rows have " + std::to_string(size_ / rows()) +
                                          " elements, but the type asked for has " +
                                          std::to_string(columns));
    }
    for (std::int64_t i = 0; i < rows(); ++i) {
      for (std::int64_t c = 0; c < columns; ++c)
        static_cast<T*>(out.data)[i * out.strides[0] + c * out.strides[1]] =
            data()[i * columns + c];
    }
    return copy;
  }

 private:
  void swap(Array& other) noexcept {
    std::swap(shape_, other.shape_);
    std::swap(size_, other.size_);
    std::swap(elements_, other.elements_);
  }

  std::vector<std::int64_t> shape_{0};
  std::int64_t size_ = 0;
  std::unique_ptr<T[]> elements_;
};

}  // namespace vicino
