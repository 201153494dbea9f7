// Typed views of C++ containers. They need no header of Eigen's or PCL's.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <ranges>
#include <string>
#include <type_traits>

#include "vicino/error.hpp"
#include "vicino/points.hpp"

namespace vicino {

/// @cond
namespace detail {

template <class T, class Plain = std::remove_const_t<T>>
concept Element = std::same_as<Plain, float> || std::same_as<Plain, double> ||
                  std::same_as<Plain, bool> || std::same_as<Plain, std::int8_t> ||
                  std::same_as<Plain, std::uint8_t> || std::same_as<Plain, std::uint16_t> ||
                  (std::signed_integral<Plain> && (sizeof(T) == 4 || sizeof(T) == 8));

template <Element T>
constexpr DType dtype_of() {
  if (std::floating_point<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  if (std::same_as<const T, const bool>) return DType::boolean;
  if (std::unsigned_integral<T>) return sizeof(T) == 1 ? DType::uint8 : DType::uint16;
  return sizeof(T) == 1 ? DType::int8 : (sizeof(T) == 4 ? DType::int32 : DType::int64);
}

}  // namespace detail
/// @endcond

/// A TensorView whose element type the compiler knows. It owns nothing. A view of const elements
/// does not convert to a TensorView, so it cannot be passed as an output.
template <class T>
class View {
  static_assert(detail::Element<T>,
                "Vicino reads float, double, bool, int8_t, uint8_t, uint16_t, "
                "int32_t and int64_t");

 public:
  using value_type = std::remove_const_t<T>;

  /// Contiguous and row-major.
  View(T* data, std::span<const std::int64_t> shape, Device device = Device::cpu())
      : tensor_(data, detail::dtype_of<T>(), shape, device) {}
  View(T* data, std::initializer_list<std::int64_t> shape, Device device = Device::cpu())
      : tensor_(data, detail::dtype_of<T>(), shape, device) {}

  /// With a stride for each axis, in elements.
  View(T* data, std::initializer_list<std::int64_t> shape,
       std::initializer_list<std::int64_t> strides, Device device = Device::cpu())
      : View(data, shape, device) {
    if (strides.size() != shape.size()) {
      throw Error(Error::Kind::value, "strides has " + std::to_string(strides.size()) +
                                          " entries; it needs one for each axis of shape");
    }
    std::copy(strides.begin(), strides.end(), tensor_.strides.begin());
  }

  /// Part of the last axis, such as `columns(0, 3)` of rows of x, y, z and intensity.
  View columns(std::int64_t first, std::int64_t count) const {
    const int last = tensor_.rank - 1;
    const std::int64_t all = last < 0 ? 0 : tensor_.shape[last];
    if (first < 0 || count < 1 || count > all - first) {
      throw Error(Error::Kind::value, "columns(" + std::to_string(first) + ", " +
                                          std::to_string(count) + ") was asked of a view with " +
                                          std::to_string(all) + "; they must lie within those");
    }
    View part = *this;
    part.tensor_.shape[last] = count;
    if (tensor_.data != nullptr)
      part.tensor_.data = static_cast<value_type*>(tensor_.data) + first * tensor_.strides[last];
    return part;
  }

  /// For an argument that a call only reads.
  TensorView input() const { return tensor_; }

  operator Clouds() const { return tensor_; }  // NOLINT(google-explicit-constructor)
  operator TensorView() const                  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<T>)
  {
    return tensor_;
  }

 private:
  TensorView tensor_;
};

/// @cond
namespace detail {

template <class T>
concept EigenDense = requires(T& matrix) {
  { *matrix.data() } -> std::convertible_to<typename T::Scalar>;
  matrix.rowStride();
} && Element<typename T::Scalar>;

template <class T>
concept OwnsMatrix = std::same_as<std::remove_const_t<T>, typename T::PlainObject>;

template <class T>
concept HasXY = Element<decltype(T::x)> && std::same_as<decltype(T::x), decltype(T::y)>;

template <class T>
concept FixedArray = (std::is_bounded_array_v<T> || requires { std::tuple_size<T>::value; }) &&
                     Element<std::ranges::range_value_t<T>>;

template <class T>
concept FixedVector =
    EigenDense<T> && OwnsMatrix<T> && T::IsVectorAtCompileTime != 0 && T::SizeAtCompileTime > 0;

template <class T>
concept Row = Element<T> || HasXY<T> || FixedArray<T> || FixedVector<T>;

template <class T>
concept Rows = std::ranges::contiguous_range<T&> && std::ranges::sized_range<T&> &&
               Row<std::ranges::range_value_t<T&>>;

template <class T>
concept IsView = std::same_as<std::remove_const_t<T>, View<typename T::value_type>> ||
                 std::same_as<std::remove_const_t<T>, View<const typename T::value_type>>;

template <class T>
concept HasView = requires(T& array) {
  { array.view() } -> IsView;
};

// Writing to a temporary that owns its elements would be lost, so it counts as const.
template <class C, class T = std::remove_reference_t<C>>
using Source = std::conditional_t<std::is_lvalue_reference_v<C> || std::ranges::borrowed_range<C> ||
                                      (EigenDense<T> && !OwnsMatrix<T>),
                                  T, const T>;

// `count` rows, `pitch` bytes apart. Only addresses are taken, so the rows may be on a GPU.
template <std::size_t pitch, Row R>
auto view_rows(R* first, std::int64_t count, Device device) {
  const auto view_from = [&]<class T>(T* data, std::int64_t columns, std::int64_t step) {
    static_assert(pitch % sizeof(T) == 0, "a struct's size must be a multiple of its member's");
    constexpr std::int64_t stride = pitch / sizeof(T);
    if (Element<R>) return View<T>(data, {count}, {stride}, device);
    return View<T>(data, {count, columns}, {stride, step}, device);
  };
  if constexpr (Element<R>) {
    return view_from(first, 1, 1);
  } else if constexpr (HasXY<R>) {
    constexpr bool has_z = requires { first->z; };
    if (count == 0) return view_from(decltype(&first->x){}, 2 + has_z, 1);
    const auto gap = [](const auto& from, const auto& to) {
      return reinterpret_cast<std::intptr_t>(&to) - reinterpret_cast<std::intptr_t>(&from);
    };
    if constexpr (has_z) {
      static_assert(std::same_as<decltype(R::x), decltype(R::z)>, "x, y and z must have one type");
      if (gap(first->x, first->y) != gap(first->y, first->z))
        throw Error(Error::Kind::type, "a point's x, y and z must be evenly spaced in its struct");
    }
    const auto step = gap(first->x, first->y) / static_cast<std::intptr_t>(sizeof(R::x));
    return view_from(&first->x, 2 + has_z, step);
  } else {
    auto* data = count == 0 ? nullptr : std::data(*first);
    return view_from(data, sizeof(R) / sizeof(*data), 1);
  }
}

}  // namespace detail

// What `view` takes.
template <class C, class T = std::remove_reference_t<C>>
concept Viewable = detail::IsView<T> || detail::HasView<T> || detail::EigenDense<T> ||
                   detail::Rows<T> || detail::HasXY<T>;
/// @endcond

/// A View with the container's own type, shape and strides, and const if its elements are.
///
/// - Numbers in a `std::vector`, `std::array`, `std::span` or Eigen vector give (N).
/// - In such a container, structs with members x, y and perhaps z give (N,3) or (N,2). So do
///   `std::array` and Eigen vectors of a fixed size, of which there may be any.
/// - An Eigen matrix, map or block gives (rows, columns), in either storage order.
/// - One point struct gives (3).
template <Viewable C>
auto view(C&& container, Device device = Device::cpu()) {
  using T = detail::Source<C>;
  T& source = container;
  if constexpr (detail::IsView<T>) {
    return source;
  } else if constexpr (detail::HasView<T>) {
    return source.view();
  } else if constexpr (detail::EigenDense<T>) {
    if constexpr (T::IsVectorAtCompileTime != 0) {
      return View(source.data(), {source.size()}, {source.innerStride()}, device);
    } else {
      static_assert(T::RowsAtCompileTime < 0 || T::ColsAtCompileTime >= 0,
                    "Vicino's points are rows: pass the transpose() of a Matrix3X");
      return View(source.data(), {source.rows(), source.cols()},
                  {source.rowStride(), source.colStride()}, device);
    }
  } else if constexpr (detail::Rows<T>) {
    auto* first = std::ranges::data(source);
    return detail::view_rows<sizeof(*first)>(first, std::ranges::ssize(source), device);
  } else {
    const TensorView row = detail::view_rows<sizeof(T)>(&source, 1, device).input();
    return View(&source.x, {row.shape[1]}, {row.strides[1]}, device);
  }
}

/// One member of each struct, as in `view(cloud, &Point::intensity)`. A number gives (N), and an
/// array, a point or an Eigen vector gives (N,C).
template <std::ranges::contiguous_range C, class Member, class Struct>
auto view(C&& structs, Member Struct::* member, Device device = Device::cpu()) {
  detail::Source<C>& source = structs;
  auto* first = std::ranges::data(source);
  const std::int64_t count = std::ranges::ssize(source);
  return detail::view_rows<sizeof(*first)>(count == 0 ? nullptr : &(first->*member), count, device);
}

}  // namespace vicino
