// A convolution's epilogue: scale, bias, residual, activation and store.
#pragma once

#include "cpu/vectors/activation.hpp"

namespace vicino::cpu {
namespace {

template <class V>
[[gnu::noinline]] void activate_all(kernels::Nonlinearity activation, kernels::u32 slope, V* values,
                                    int count) {
  for (int i = 0; i < count; ++i) values[i] = activate(activation, values[i], slope);
}

// Writes the results of the first `pixels` and `filters`, whose sums lie in the first `used`
// vectors of each row. A shallow layer spends much of its time here, so each option is tested once
// per tile, outside the unrolled loops.
template <int used, class Value, class V, int rows, int vectors>
VICINO_INLINE void finish_sums(const Epilogue<Value>& to, V (&sums)[rows][vectors], int pixels,
                               int filters) {
  constexpr int lanes = vector_bytes / sizeof(Value);
  constexpr int all = used * lanes;
  const auto each = [&](auto work) __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int i = 0; i < rows * used; ++i) work(sums[i / used][i % used], i % used * lanes, i);
  };
  // Calls `work(sum, its offset in the output, the filters from there on)` for each stored vector.
  const auto each_written = [&](auto work) __attribute__((always_inline)) {
    const auto of_first = [&](int filters) __attribute__((always_inline)) {
      long row = 0;
      each([&](V& sum, int filter, int i) {
        if (filter == 0 && i > 0) add_in_register(row, to.pitch);
        if (i / used < pixels && filter < filters) work(sum, row + filter, filters - filter);
      });
    };
    filters >= all ? of_first(all) : of_first(filters);
  };

  if (to.scales != nullptr) each([&](V& sum, int f, int) { sum *= load<V>(to.scales + f); });
  each([&](V& sum, int f, int) { sum += load<V>(to.bias + f); });
  if (to.residual != nullptr) {
    each_written([&](V& sum, long place, int count) {
      V some{};
      if (count < lanes) copy_lanes(&some, to.residual + place, count);
      sum += count < lanes ? some : load<V>(to.residual + place);
    });
  }
  using enum kernels::Nonlinearity;
  if (to.activation == relu) {
    each([&](V& sum, int, int) { sum = activate(relu, sum, 0); });
  } else if (to.activation != none) {
    V spilled[rows * used];  // a loop over `sums` itself would keep it out of the registers
    each([&](V& sum, int, int i) { spilled[i] = sum; });
    activate_all(to.activation, to.slope, spilled, pixels * used);
    each([&](V& sum, int, int i) { sum = spilled[i]; });
  }
  each_written([&](V sum, long place, int count) {
    count < lanes ? copy_lanes(to.out + place, &sum, count) : store(to.out + place, sum);
  });
}

}  // namespace
}  // namespace vicino::cpu
