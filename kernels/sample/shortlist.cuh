// How a block publishes its contenders without a flag. The top bit of every 64-bit word is a stamp
// that flips each round, so a reader polls the data itself, with relaxed loads. Thus a block must
// write all its slots in each round, and only once all blocks have read the previous round's.
//
// Distances and radii have no sign, which leaves room for the stamp. A sphere's other words move
// their top bits into the contender's rank. docs/internals/sampling.md draws the bits.
#pragma once

#include "ptx/signal.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

inline constexpr u64 stamp_bit = u64{1} << 63;

template <int count>
struct StampedWords {
  Pack<u64, count> words;

  // Loads the words again, unless they have the stamp already.
  VICINO_DEVICE void poll(const Pack<u64, count>& from, u64 stamp) {
    if (!has(stamp)) words = peek(from);
  }

  VICINO_DEVICE bool has(u64 stamp) const {
    u64 wrong = 0;
    VICINO_UNROLL
    for (const u64 word : words.at) wrong |= word ^ stamp;
    return (wrong & stamp_bit) == 0;
  }
};

// The distance's bits plus one, or 0 for `within_all`; the lent bits; and the index plus one, since
// a bound's may be -1.
template <class Scalar>
struct StampedRank : StampedWords<Shortlist<Scalar>::rank_words> {
  static constexpr int last = Shortlist<Scalar>::rank_words - 1;
  static constexpr int level_shift = last == 0 ? 32 : 0;

  VICINO_DEVICE static StampedRank of(const Neighbour<Scalar>& rank, u32 lent, u64 stamp) {
    const u64 level = rank.distance < 0 ? 0 : bit_cast<Bits<Scalar>>(rank.distance) + 1;
    StampedRank made{};
    made.words.at[0] = stamp | level << level_shift;
    made.words.at[last] |= stamp | u64{lent} << 31 | (rank.index + 1U & no_index);
    return made;
  }

  VICINO_DEVICE Neighbour<Scalar> rank() const {
    const auto level = static_cast<Bits<Scalar>>((this->words.at[0] & ~stamp_bit) >> level_shift);
    const int index = static_cast<int>(this->words.at[last] & no_index) - 1;
    return {level == 0 ? -1 : bit_cast<Scalar>(level - 1), level == 0 ? no_index : index};
  }

  VICINO_DEVICE bool lends(int i) const { return (this->words.at[last] >> (31 + i) & 1) != 0; }
};

template <class Scalar>
struct StampedSphere : StampedWords<Shortlist<Scalar>::sphere_words> {
  static constexpr int count = Shortlist<Scalar>::sphere_words;

  VICINO_DEVICE Sphere<Scalar> sphere(const StampedRank<Scalar>& rank) const {
    Pack<u64, count> plain = this->words;
    VICINO_UNROLL
    for (int i = 0; i < count; ++i)
      plain.at[i] = plain.at[i] & ~stamp_bit | (i + 1 < count && rank.lends(i) ? stamp_bit : 0);
    return bit_cast<Sphere<Scalar>>(plain);
  }
};

template <class Scalar>
VICINO_DEVICE void post_contender(Shortlist<Scalar>& list, int slot, const Neighbour<Scalar>& rank,
                                  const Sphere<Scalar>& sphere, u64 stamp) {
  constexpr int count = Shortlist<Scalar>::sphere_words;
  auto words = bit_cast<Pack<u64, count>>(sphere);
  u32 lent = 0;
  VICINO_UNROLL
  for (int i = 0; i < count; ++i) {
    if (i + 1 < count) lent |= static_cast<u32>(words.at[i] >> 63) << i;
    words.at[i] = words.at[i] & ~stamp_bit | stamp;
  }
  post(list.spheres[slot], words);
  post(list.ranks[slot], StampedRank<Scalar>::of(rank, lent, stamp).words);
}

template <class Scalar>
VICINO_DEVICE void post_bound(Shortlist<Scalar>& list, const Neighbour<Scalar>& bound, u64 stamp) {
  post(list.bound, StampedRank<Scalar>::of(bound, 0, stamp).words);
}

}  // namespace vicino::kernels
