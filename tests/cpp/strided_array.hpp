// Tensors of any type and layout, for the tests of the general operators.
#pragma once

#include <bit>
#include <functional>

#include "support.hpp"

namespace vicino::test {

using Shape = std::vector<std::int64_t>;
using Number = long double;  // holds every element exactly

// The element nearest to `value`. Integers wrap.
Number rounded(Number value, DType dtype);

// Calls `visit(coordinates)` in row-major order.
void for_each_place(const Shape& shape, const std::function<void(const Shape&)>& visit);

class Array {
 public:
  enum class Layout {
    dense,
    channels_last,  // axis 1 is the fastest
    sliced,         // channels-last, with aligned gaps after each pixel
    any             // in a random order, with gaps, reversed axes and no alignment
  };

  Array(Random& random, DType dtype, Shape shape, Layout layout);

  // Whole numbers up to `range`, or for a floating type, any numbers.
  Array& fill(Random& random, double range, double centre = 0);

  // Some NaNs, infinities and zeros of both signs.
  Array& add_specials(Random& random, int one_in);

  // `place` is broadcast: its last coordinates count, and none on an axis of size 1.
  Number at(const Shape& place) const;
  void set(const Shape& place, Number value);

  TensorView on(Device device);  // on a GPU, of a fresh copy

  // Fetches the copy, and compares each element with `expected(place)`. The error allowed is
  // `tolerance` times the larger of that and `floor`. The gaps must be as they were.
  void expect(const std::function<Number(const Shape&)>& expected, double tolerance = 0,
              double floor = 1);

  DType dtype;
  Shape shape;

 private:
  std::size_t byte_of(const Shape& place) const;

  TensorView view_;
  std::int64_t first_ = 0;
  std::vector<unsigned char> bytes_;
  std::unique_ptr<DeviceBuffer> copy_;
};

// Each kind is one shape and layout. The CPU runs it with many seeds, and a GPU, which compiles a
// kernel for most, with one. --gtest_random_seed gives other seeds.
class General : public OnDevice {
 protected:
  template <class Check>
  static void for_each_seed(Check check) {
    for (int turn = 0; turn < (device().is_cuda() ? 1 : 6) && !HasFailure(); ++turn) {
      const int seed = kind() + 100 * turn + 1000 * GTEST_FLAG_GET(random_seed);
      SCOPED_TRACE(concat("seed ", seed));
      Random random(seed);
      check(random);
    }
  }

  // As the engine runs it: only the buffers name the output.
  template <class Op>
  static void run_into(Array& out, typename Op::template Args<TensorView> args) {
    args.out = {out.on(device())};
    const Buffers buffers{.outputs = {args.out->data}};
    if (std::bit_cast<std::uintptr_t>(args.out->data) % 16 == 0) args.out->data = nullptr;
    const Op call(args);
    Prepared plan = prepare(call);
    if (device().is_cuda() && !call.is_idle() && kind() % 2 == 1) {
      // On one multiprocessor, a thread takes as much as it does in a large call.
      Limits limits = limits_of(cuda::gpu(device()));
      limits.multiprocessors = 1;
      plan = call.plan(limits);
    }
    run_plan(plan, buffers);
  }
};

DType any_float(Random& random);
DType any_type(Random& random);

// Of a result of `dtype` that is computed in at least float32, and rounded a few times.
inline double tolerance_of(DType dtype, int roundings = 8) {
  return is_floating(dtype) ? ulp_of(dtype) * (size_of(dtype) == 2 ? 1 : roundings) : 0;
}

}  // namespace vicino::test
