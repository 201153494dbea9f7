// What the MLP's kernels do to single values.
#pragma once

#include "mlp/params.hpp"
#include "ptx/mma.cuh"

namespace vicino::kernels {

// As the products will read them.
template <MlpKind kind>
VICINO_DEVICE Pack<Stored<kind.type>, 2> rounded_pair(float first, float second) {
  if constexpr (kind.tf32()) {
    return {bit_cast<float>(to_tf32(bit_cast<u32>(first))),
            bit_cast<float>(to_tf32(bit_cast<u32>(second)))};
  } else {
    return narrow_pair<Stored<kind.type>>(first, second);
  }
}

// Element i is `value_at(i)`.
template <MlpKind kind, class ValueAt>
VICINO_DEVICE uint4 rounded_chunk(ValueAt value_at) {
  constexpr int count = chunk_bytes / size_of(kind.type) / 2;
  Pack<Pack<Stored<kind.type>, 2>, count> pairs;
  VICINO_UNROLL
  for (int i = 0; i < count; ++i)
    pairs.at[i] = rounded_pair<kind>(value_at(2 * i), value_at(2 * i + 1));
  return bit_cast<uint4>(pairs);
}

// Maxima meet in global memory as unsigned integers, in whose order a positive NaN comes last, and
// of equal sums, the one from the first row. 0 stands for a group with no rows.
template <bool with_row>
struct MaximumKey {
  using Word = Choose<with_row, u64, u32>;
  static constexpr u32 sign = 1U << 31;

  VICINO_DEVICE static Word of(float sum, int row) {
    const u32 bits = bit_cast<u32>(sum);
    const u32 ordered = bits ^ (bits >= sign ? ~0U : sign);
    return with_row ? u64{ordered} << 32 | ~static_cast<u32>(row) : ordered;
  }
  VICINO_DEVICE static float sum(Word key) {
    const auto ordered = static_cast<u32>(u64{key} >> (with_row ? 32 : 0));
    return bit_cast<float>(ordered ^ (ordered >= sign ? sign : ~0U));
  }
  VICINO_DEVICE static int row(Word key) { return static_cast<int>(~key); }
};

VICINO_DEVICE float normed(const Norm& norm, float sum) {
  return fmaf(sum, norm.scale, norm.shift);
}

}  // namespace vicino::kernels
