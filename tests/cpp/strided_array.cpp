#include "strided_array.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "ptx/convert.hpp"

namespace vicino::test {
namespace {

constexpr unsigned char unwritten = 0x7b;

void encode(Number value, DType dtype, unsigned char* to) {
  if (is_floating(dtype)) {
    return with_stored(kernel_type(dtype), [&]<class T>(T) {
      const T item = kernels::narrow<T>(static_cast<kernels::Widened<T>>(value));
      std::memcpy(to, &item, sizeof(item));
    });
  }
  const auto whole =
      dtype == DType::boolean ? std::int64_t{value != 0} : static_cast<std::int64_t>(value);
  std::memcpy(to, &whole, size_of(dtype));
}

Number decode(DType dtype, const unsigned char* from) {
  return with_any_stored(kernel_type(dtype), [&]<class T>(T item) -> Number {
    std::memcpy(&item, from, sizeof(item));
    return kernels::widen(item);
  });
}

}  // namespace

Number rounded(Number value, DType dtype) {
  unsigned char bytes[8];
  encode(value, dtype, bytes);
  return decode(dtype, bytes);
}

void for_each_place(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Shape place(shape.size());
  for (auto axis = std::ssize(shape); axis >= 0;) {
    visit(place);
    for (axis = std::ssize(shape) - 1; axis >= 0 && ++place[axis] == shape[axis]; --axis)
      place[axis] = 0;
  }
}

Array::Array(Random& random, DType dtype, Shape sizes, Layout layout)
    : dtype(dtype), shape(std::move(sizes)), view_(nullptr, dtype, shape) {
  std::vector<int> order(shape.size());  // fastest first
  std::iota(order.rbegin(), order.rend(), 0);
  if (layout == Layout::any) {
    for (int i = 1; i < view_.rank; ++i) std::swap(order[i], order[random.below(i + 1)]);
    first_ = random.below(2);
  } else if (layout != Layout::dense && view_.rank > 1) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  std::int64_t stride = 1;
  for (const int axis : order) {
    const bool reversed = layout == Layout::any && random.below(6) == 0 && shape[axis] > 0;
    view_.strides[axis] = reversed ? -stride : stride;
    if (reversed) first_ += (shape[axis] - 1) * stride;
    const int gap = layout == Layout::sliced && axis == order[0] ? 16 : 0;
    stride *= std::max<std::int64_t>(shape[axis], 1) +
              (layout == Layout::any ? random.below(3) / 2 : gap);
  }
  bytes_.assign((stride + int{layout == Layout::any}) * size_of(dtype), unwritten);
}

Array& Array::fill(Random& random, double range, double centre) {
  for_each_place(shape, [&](const Shape& place) {
    const double value = centre + range * random.uniform();
    set(place, dtype == DType::boolean ? random.below(2)
                                       : (is_floating(dtype) ? value : std::round(value)));
  });
  return *this;
}

Array& Array::add_specials(Random& random, int one_in) {
  for_each_place(shape, [&](const Shape& place) {
    if (is_floating(dtype) && random.below(one_in) == 0)
      set(place, random.one_of<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0}));
  });
  return *this;
}

std::size_t Array::byte_of(const Shape& place) const {
  std::int64_t offset = first_;
  const std::int64_t* last = place.data() + place.size() - shape.size();
  for (int axis = 0; axis < view_.rank; ++axis)
    offset += shape[axis] == 1 ? 0 : last[axis] * view_.strides[axis];
  return offset * size_of(dtype);
}

Number Array::at(const Shape& place) const { return decode(dtype, &bytes_.at(byte_of(place))); }

void Array::set(const Shape& place, Number value) {
  encode(value, dtype, &bytes_.at(byte_of(place)));
}

TensorView Array::on(Device device) {
  TensorView view = view_;
  view.device = device;
  void* start = bytes_.data();
  if (device.is_cuda()) {
    copy_ = std::make_unique<DeviceBuffer>(device, bytes_.size());
    copy_->upload(bytes_.data());
    start = copy_->data();
  }
  view.data = static_cast<char*>(start) + first_ * size_of(dtype);
  return view;
}

void Array::expect(const std::function<Number(const Shape&)>& expected, double tolerance,
                   double floor) {
  if (copy_) copy_->download(bytes_.data());
  std::vector<unsigned char> gaps = bytes_;
  int faults = 0;
  for_each_place(shape, [&](const Shape& place) {
    const Number got = at(place), wanted = rounded(expected(place), dtype);
    std::fill_n(&gaps[byte_of(place)], size_of(dtype), unwritten);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return;
    if (std::isfinite(wanted) &&
        std::abs(got - wanted) <= tolerance * std::max<Number>(std::abs(wanted), floor))
      return;
    if (++faults <= 3)
      ADD_FAILURE() << concat(dtype, ' ', testing::PrintToString(place), " is ", got, ", and not ",
                              wanted);
  });
  EXPECT_EQ(std::ranges::count(gaps, unwritten), std::ssize(gaps)) << "a gap was written";
}

DType any_float(Random& random) { return static_cast<DType>(random.below(4)); }
DType any_type(Random& random) { return static_cast<DType>(random.below(10)); }

}  // namespace vicino::test
