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
//
// A `rough` product takes fewer instructions. Its high parts are cut, not rounded, so it is within
// 3 * 2^-20, and its operands must be finite.
#pragma once

#include "ptx/tma.cuh"
#include "tile/high_part.cuh"
#include "tile/operand.cuh"

namespace vicino::kernels {

inline constexpr u32 tf32_bits = 0xffffe000;

// Four words of a fragment, for each slice of one short sum.
struct SplitFragments {
  static constexpr int slices = tf32x3_terms * sizeof(float) / slice_bytes;

  u32 high[slices][4];
  u32 low[slices][4];

  template <Operand operand, bool rough = false, class From>
  VICINO_DEVICE void load(const From& from, u32 first, int more, int first_slice, int count) {
    VICINO_UNROLL
    for (int s = 0; s < count; ++s) {
      u32 words[4];
      from.template load_fragment<operand>(words, first, more, first_slice + s);
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) {
        const auto value = bit_cast<float>(words[w]);
        high[s][w] = rough ? words[w] & tf32_bits : bit_cast<u32>(high_part(value));
        low[s][w] = bit_cast<u32>(value - bit_cast<float>(high[s][w]));
      }
    }
  }
};

// An infinity's low part is NaN. This drops that, and the high parts then give what FMA would.
VICINO_DEVICE void drop_nans(float (&small_terms)[4]) {
  VICINO_UNROLL
  for (float& value : small_terms) value = lesser(value, 0x1p127F);
}

// `word` is the first of B's two for these eight columns.
template <bool rough, class T>
VICINO_DEVICE void add_split_product(T (&sums)[4], const SplitFragments& a, const SplitFragments& b,
                                     int word, int slices) {
  float part[4] = {};
  VICINO_UNROLL
  for (int s = 0; s < slices; ++s) {
    mma<T>(part, a.low[s], b.high[s][word], b.high[s][word + 1]);
    mma<T>(part, a.high[s], b.low[s][word], b.low[s][word + 1]);
  }
  if constexpr (!rough) drop_nans(part);
  VICINO_UNROLL
  for (int s = 0; s < slices; ++s) mma<T>(part, a.high[s], b.high[s][word], b.high[s][word + 1]);
  VICINO_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] += part[i];
}

template <int slices, bool rough = false, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_tf32x3(Accumulators& sums, const A& a, const B& b) {
  static_assert(Accumulators::tile.type == Type::float32);
  VICINO_UNROLL
  for (int slice = 0; slice < slices; slice += SplitFragments::slices) {
    const int count = min(slices - slice, SplitFragments::slices);
    SplitFragments rows[Accumulators::down];
    VICINO_UNROLL
    for (int i = 0; i < Accumulators::down; ++i)
      rows[i].template load<Operand::a, rough>(a, Accumulators::first_row(), 16 * i, slice, count);
    VICINO_UNROLL
    for (int j = 0; j < Accumulators::across; j += 2) {
      SplitFragments columns;
      columns.load<Operand::b, rough>(b, Accumulators::first_column(), 8 * j, slice, count);
      VICINO_UNROLL
      for (int i = 0; i < Accumulators::down; ++i) {
        add_split_product<rough>(sums.fragments[i][j], rows[i], columns, 0, count);
        add_split_product<rough>(sums.fragments[i][j + 1], rows[i], columns, 2, count);
      }
    }
  }
}

// The same by wgmma, which reads B straight from shared memory, and so needs its parts there. It
// waits for each of its products, and the block's other warp groups fill that time. Where registers
// allow, the first short sum takes the small terms of both, which saves a wait.
template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_parts(Accumulators& sums, const A& a, const B& high, const B& low) {
  constexpr Tile tile = Accumulators::tile;
  static_assert(tile.b_in_parts() && Accumulators::down == 1);
  using Wgmma = WarpGroupProduct<float, tile.n, false, false>;
  constexpr int each = SplitFragments::slices;
  constexpr int held = tile.held_short_sums();
  float part[1][Accumulators::across][4];
  const auto add_to_part = [&](int count, auto start_slice) {
    pin_sums(part);
    wgmma_begin();
    VICINO_UNROLL
    for (int s = 0; s < count; ++s) start_slice(s);
    wgmma_commit();
    wgmma_wait<0>();
    pin_sums(part);
  };
  VICINO_UNROLL
  for (int first = 0; first < slices; first += held * each) {
    const int count = min(slices - first, held * each);
    SplitFragments rows[held];
    VICINO_UNROLL
    for (int s = 0; s < count; s += each)
      rows[s / each].template load<Operand::a>(a, Accumulators::first_row(), 0, first + s,
                                               min(count - s, each));
    add_to_part(count, [&](int s) {
      Wgmma::start(part[0], rows[s / each].low[s % each], high.descriptor(0, first + s), s > 0);
      Wgmma::start(part[0], rows[s / each].high[s % each], low.descriptor(0, first + s), true);
    });
    VICINO_UNROLL
    for (auto& fragment : part[0]) drop_nans(fragment);
    VICINO_UNROLL
    for (int done = 0; done < count; done += each) {
      add_to_part(min(count - done, each), [&](int s) {
        Wgmma::start(part[0], rows[done / each].high[s], high.descriptor(0, first + done + s),
                     done == 0 || s > 0);
      });
      VICINO_UNROLL
      for (int i = 0; i < 4 * Accumulators::across; ++i)
        sums.fragments[0][i / 4][i % 4] += part[0][i / 4][i % 4];
      pin_sums(sums.fragments);
    }
  }
}

// For a B that is in shared memory whole. wgmma cuts its elements to TF32, which serves as their
// high parts. The warp group writes the rest to `low`, and `sync()` is its barrier.
template <int slices, class Accumulators, class A, class B, class Sync>
VICINO_DEVICE void multiply_by_cutting(Accumulators& sums, const A& a, const B& b, u32 low,
                                       Sync sync) {
  using Run = Pack<float, 4>;
  constexpr int runs = Accumulators::tile.n * Accumulators::tile.row_chunks() / 128;
  // The rest is cut too. This makes that a rounding, and changes no rest that is a TF32 already.
  constexpr float nearly_a_step_up = 1 + 0x1.6p-12F;
  const u32 own = threadIdx.x % 128 * sizeof(Run);
  Run rests[runs];
  VICINO_UNROLL
  for (int i = 0; i < runs; ++i) {
    rests[i] = shared_at<Run>(b.address + own + i * 128 * sizeof(Run));
    VICINO_UNROLL
    for (float& value : rests[i].at)
      value = (value - bit_cast<float>(bit_cast<u32>(value) & tf32_bits)) * nearly_a_step_up;
  }
  sync();  // no warp still reads the last ones
  VICINO_UNROLL
  for (int i = 0; i < runs; ++i) shared_at<Run>(low + own + i * 128 * sizeof(Run)) = rests[i];
  publish_to_tma();
  sync();
  multiply_by_parts<slices>(sums, a, b, B{low});
}

}  // namespace vicino::kernels
