// A radix select: finds the bound that a given number of a block's contenders outrank. It makes
// histograms of ever narrower ranges of the distances' bits, and among equal ones, of the indices.
#pragma once

#include "sample/sample_params.hpp"
#include "tile/scan.cuh"

namespace vicino::kernels {

template <class Scalar>
struct Selection {
  Neighbour<Scalar> bound;
  int count;  // ahead of it
};

// In shared memory. The bins start as zeros, and are left so.
template <int threads>
struct Histogram {
  static constexpr int bits = threads == 256 ? 8 : (threads == 512 ? 9 : 10);
  static_assert(1 << bits == threads);

  int bins[threads];
  int sums[threads / 32];
  int full_bin;  // the first that does not fit
  int before;    // contenders in the bins before it
};

// Selects from three quarters of `most` up to `most`, or all that are within a quarter of the
// greatest distance. `peaks` are those of `most + 1` disjoint sets of leaves, so no contender that
// is nearer than all of them need be seen. All of the block's threads call it.
template <class Field, int threads, class Scalar = typename Field::Scalar>
VICINO_DEVICE Selection<Scalar> select_farthest(const Field& field,
                                                const Bits<typename Field::Scalar>* peaks, int most,
                                                Histogram<threads>& histogram) {
  Bits<Scalar> high = peaks[0], low = high;
#pragma unroll 1
  for (int i = lane_id(); i <= most; i += 32) {
    high = max(high, peaks[i]);
    low = min(low, peaks[i]);
  }
  high = warp_max(high);
  low = warp_min(low);
  const auto is_alive = [&](Bits<Scalar> bits) { return bits >= (field.floor < 0 ? 0 : 1); };
  if (!is_alive(high)) return {Neighbour<Scalar>::within_all(), 0};
  constexpr int mantissa_bits = sizeof(Scalar) == 8 ? 52 : 23;
  const int range_bits = is_alive(low) ? 64 - __clzll(high - low) : 64;
  const Scalar least = is_alive(low) ? bit_cast<Scalar>(low) : 0;
  int shift = max(min(range_bits, mantissa_bits + 1) - histogram.bits, 0);
  int first_index = -1;  // until the distance is settled
  int count = 0;

  // The best rank that a contender in `bin` or a later one can have.
  const auto start_of = [&](int bin) -> Neighbour<Scalar> {
    if (first_index >= 0) return {bit_cast<Scalar>(high), first_index + (bin << shift)};
    const Bits<Scalar> bits = high - (Bits<Scalar>{bin} << shift);
    return bits < 0 ? Neighbour<Scalar>::within_all()
                    : Neighbour<Scalar>{bit_cast<Scalar>(bits), -1};
  };
  while (true) {
    const Scalar nearest = greater(start_of(threads).distance, least);
    const auto count_in = [&](Bits<Scalar> bin) {
      if ((bin >= 0) & (bin < threads)) atomicAdd(histogram.bins + bin, 1);
    };
    if (first_index < 0) {
      field.for_each_contender(nearest, [&](int, Scalar distance) {
        count_in((high - bit_cast<Bits<Scalar>>(distance)) >> shift);
      });
    } else {
      field.for_each_contender(nearest, [&](int place, Scalar distance) {
        if (bit_cast<Bits<Scalar>>(distance) == high)
          count_in((field.index(place) - first_index) >> shift);
      });
    }
    __syncthreads();
    const int mine = histogram.bins[threadIdx.x];
    histogram.bins[threadIdx.x] = 0;
    const auto [before, total] = block_sum(mine, histogram.sums);
    if (count + total <= most) return {start_of(threads), count + total};
    if (count + before <= most && count + before + mine > most) {
      histogram.full_bin = threadIdx.x;
      histogram.before = before;
    }
    __syncthreads();

    const int bin = histogram.full_bin;
    count += histogram.before;
    if (4 * count >= 3 * most) return {start_of(bin), count};
    if (first_index >= 0) {
      first_index += bin << shift;
    } else {
      high -= Bits<Scalar>{bin} << shift;
      if (shift == 0) {
        first_index = 0;
        shift = 30;  // as many bits as an index has
      }
    }
    shift = max(shift - histogram.bits, 0);
  }
}

}  // namespace vicino::kernels
