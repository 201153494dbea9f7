// Writes a tile's accumulators to a matrix, through the epilogue.
#pragma once

#include "tile/epilogue.hpp"
#include "user/parameters.cuh"

namespace vicino::kernels {

struct Absent {
  VICINO_DEVICE static int get(int, int = 0) { return 0; }
};

// out = activation(sums + bias + residual), rounded once. The tile starts at (top, left), and what
// lies outside `out` is dropped. The bias is a Tensor of one axis, and the residual is like `out`.
template <Nonlinearity activation = Nonlinearity::none, class T, class Accumulators,
          class Bias = Absent, class Residual = Absent>
VICINO_DEVICE void store(const Tensor<T, 2>& out, int top, int left, Accumulators sums,
                         const Bias& bias = {}, const Residual& residual = {}) {
  using Value = typename Accumulators::Value;
  static_assert(same<Widened<T>, Value> && sizeof(T) > 1,
                "float sums go to a float of up to 32 bits, and int sums to int");
  static_assert(same<Value, float> || activation <= Nonlinearity::relu, "integers have only ReLU");
  sums.apply([&](int row, int column, Value sum) {
    constexpr Finish finish{activation, !same<Bias, Absent>, !same<Residual, Absent>};
    return finish_sum<finish, T>(sum, bias.get(left + column),
                                 residual.get(top + row, left + column));
  });

  using Run = Pack<T, 8>;
  const auto write = [&](auto put) {
    sums.template for_each_run<T>([&](int column) {
      return [&, column](int row, const Run& run) {
        if (out.holds(top + row, left + column))
          put(&out(top + row, left + column), run, left + column);
      };
    });
  };
  if ((out.sizes[1] | left) % 8 == 0 && bit_cast<u64>(out.data) % alignof(Run) == 0) {
    write([](T* to, const Run& run, int) {
      const auto chunks = bit_cast<Pack<uint4, sizeof(Run) / chunk_bytes>>(run);
      VICINO_UNROLL
      for (u32 i = 0; i < sizeof(Run) / chunk_bytes; ++i)
        store_chunk(reinterpret_cast<uint4*>(to) + i, chunks.at[i]);
    });
    return;
  }
  write([&](T* to, const Run& run, int column) {
    VICINO_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (column + i < out.sizes[1]) to[i] = run.at[i];
    }
  });
}

}  // namespace vicino::kernels
