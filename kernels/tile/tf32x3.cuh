// float32 products on tensor cores, from three TF32 products (Ootomo and Yokota, "Recovering single
// precision accuracy from Tensor Cores while surpassing the FP32 theoretical peak performance").
//
// Each operand is high + low, where high is its nearest TF32. Then
//
//   a b = low(a) high(b) + high(a) low(b) + high(a) high(b), to within 2^-22 of itself.
//
// Tensor cores round their accumulators towards zero, which would add up in a long sum. So they
// sum only tf32x3_terms at a time, from zero and small terms first, and an ordinary addition takes
// that to the accumulators.
#pragma once

#include "tile/operand.cuh"

namespace vicino::kernels {

// Four words of a fragment, for each slice of one short sum.
struct SplitFragments {
  static constexpr int slices = tf32x3_terms * sizeof(float) / slice_bytes;

  u32 high[slices][4];
  u32 low[slices][4];

  template <Operand operand, class From>
  VICINO_DEVICE void load(const From& from, u32 first, int more, int first_slice, int count) {
    VICINO_UNROLL
    for (int s = 0; s < count; ++s) {
      u32 words[4];
      from.template load_fragment<operand>(words, first, more, first_slice + s);
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) {
        // Adds half a TF32 step, and cuts. Towards zero, no finite value becomes infinite.
        const auto value = bit_cast<float>(words[w]);
        const auto power_of_two = bit_cast<float>(words[w] & 0xff800000);
        high[s][w] = bit_cast<u32>(__fmaf_rz(power_of_two, 0x1p-11F, value)) & 0xffffe000;
        low[s][w] = bit_cast<u32>(value - bit_cast<float>(high[s][w]));
      }
    }
  }
};

// `word` is the first of B's two for these eight columns.
template <class T>
VICINO_DEVICE void add_split_product(T (&sums)[4], const SplitFragments& a, const SplitFragments& b,
                                     int word, int slices) {
  float part[4] = {};
  VICINO_UNROLL
  for (int s = 0; s < slices; ++s) {
    mma<T>(part, a.low[s], b.high[s][word], b.high[s][word + 1]);
    mma<T>(part, a.high[s], b.low[s][word], b.low[s][word + 1]);
  }
  // An infinity's low part is NaN. This drops that, and the high parts then give what FMA would.
  VICINO_UNROLL
  for (float& value : part) value = lesser(value, 0x1p127F);
  VICINO_UNROLL
  for (int s = 0; s < slices; ++s) mma<T>(part, a.high[s], b.high[s][word], b.high[s][word + 1]);
  VICINO_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] += part[i];
}

template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_tf32x3(Accumulators& sums, const A& a, const B& b) {
  static_assert(Accumulators::tile.type == Type::float32);
  VICINO_UNROLL
  for (int slice = 0; slice < slices; slice += SplitFragments::slices) {
    const int count = min(slices - slice, SplitFragments::slices);
    SplitFragments rows[Accumulators::down];
    VICINO_UNROLL
    for (int i = 0; i < Accumulators::down; ++i)
      rows[i].template load<Operand::a>(a, Accumulators::first_row(), 16 * i, slice, count);
    VICINO_UNROLL
    for (int j = 0; j < Accumulators::across; j += 2) {
      SplitFragments columns;
      columns.load<Operand::b>(b, Accumulators::first_column(), 8 * j, slice, count);
      VICINO_UNROLL
      for (int i = 0; i < Accumulators::down; ++i) {
        add_split_product(sums.fragments[i][j], rows[i], columns, 0, count);
        add_split_product(sums.fragments[i][j + 1], rows[i], columns, 2, count);
      }
    }
  }
}

}  // namespace vicino::kernels
