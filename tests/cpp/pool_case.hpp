// Seeded random calls of ball_pool, whose clouds also serve the other point operators.
#pragma once

#include <optional>

#include "ops/ball_pool/ball_pool.hpp"
#include "support.hpp"

namespace vicino::test {

struct PoolCase {
  struct Side {
    Tensor xyz;
    std::optional<Tensor> table;
    bool packed;

    Clouds on(Device device);
  };

  struct Result {
    Tensor values;
    Tensor counts;

    Buffers on(Device device) { return {{values.on(device).data, counts.on(device).data}}; }
  };

  Side points;
  Side queries;
  Tensor features;
  double radius;
  PoolOptions options;
  std::optional<Result> reference{};  // computed at first use

  ops::Pooling<TensorView> pooling_on(Device device);
  ops::BallPool on(Device device, bool with_winners = false);
  Result blank_result();

  // Counts, maxima and minima must have the reference's bits. Sums may differ by rounding.
  void expect_right(Result& result);
};

// What a kernel is specialised on (types, channels, layouts, the reduction, the cap) follows
// `kind`. Sizes, batch form, radius and data also follow `trial`, unless `points` gives the size.
PoolCase random_case(int kind, int trial, std::optional<int> points = {}, int axes = 3);

// The same, in 1, 2 or many dimensions, which follow `kind`.
PoolCase other_dimension(int kind, int trial);

// A ragged float32 case whose lengths or offsets are out of range and out of order.
PoolCase wild_case(int trial);

// A blank tensor with the shape of `rows`, but for the last axis, which `last` replaces.
Tensor blank_like(Tensor& rows, DType dtype, std::initializer_list<std::int64_t> last);

// Values from -1 to 1, of the type and the shape of `layout`.
Tensor random_like(const TensorView& layout, int seed);

// Both fetch `result`.
void expect_same_bits(Tensor& result, const Tensor& expected);
void expect_sums(Tensor& result, const std::vector<reference::Sum>& expected, DType precision);

}  // namespace vicino::test
