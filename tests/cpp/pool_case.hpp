// Seeded random calls of ball_pool, and their comparison with the reference.
#pragma once

#include <optional>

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

    PoolOutputs on(Device device) { return {values.on(device), counts.on(device)}; }
  };

  Side points;
  Side queries;
  Tensor features;
  double radius;
  PoolOptions options;
  std::optional<Result> reference{};  // computed at first use

  Result blank_result();

  // Counts, maxima and minima must have the reference's bits. Sums may differ by rounding.
  void expect_right(Result& result);
};

// What a kernel is specialised on (types, channels, layouts, the reduction, the cap) follows
// `kind`. Sizes, batch form, radius and data also follow `trial`.
PoolCase random_case(int kind, int trial);

}  // namespace vicino::test
