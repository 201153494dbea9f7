// One K step of A or B, in shared memory or registers. Each multiplier reads it in its own way:
//
//   mma    load_fragment: 16 rows of one slice, which tf32x3 reads too
//   fma    load_quad: four words' worth of one row
//   wgmma  descriptor, or in registers, load_fragment
//
// A row's number is the thread's `first` plus a constant `more`, which is a multiple of 8.
#pragma once

#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma.cuh"
#include "tile/sums.cuh"

namespace vicino::kernels {

// Four floats, or sixteen int8s, ready to multiply.
template <class T>
struct Quad {
  using Piece = Choose<same<T, i8>, u32, T>;
  static constexpr u32 bytes = 4 * sizeof(Piece);
  Choose<same<T, i8>, u32, float> words[4];

  VICINO_DEVICE void set(const Pack<Piece, 4>& stored) {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      if constexpr (same<T, i8>) {
        words[w] = stored.at[w];
      } else {
        words[w] = widen(stored.at[w]);
      }
    }
  }

  VICINO_DEVICE void add_product(Widened<T>& sum, const Quad& other) const {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) sum = multiply_add(words[w], other.words[w], sum);
  }
};

// With a `pitch`, its rows are that many bytes apart, and are not swizzled. An odd number of chunks
// then spreads them over the banks. wgmma cannot read that form.
template <Tile tile, Order order = Order::along_k, int pitch = 0>
struct InShared {
  using T = Stored<tile.type>;
  static constexpr bool in_registers = false;
  static constexpr bool transposed = order == Order::transposed;
  static_assert(!transposed || sizeof(T) > 1, "int8 cannot be read transposed");

  static constexpr int row_bytes = pitch > 0 ? pitch : tile.row_bytes();

  u32 address;
  u32 group_stride = 8 * tile.row_bytes();  // wgmma can read each eight rows from further apart

  VICINO_DEVICE static u32 offset(u32 row, u32 chunk) {
    if constexpr (pitch > 0) return row * pitch + chunk * chunk_bytes;
    return transposed ? constant<tile>().transposed_offset(row, chunk)
                      : constant<tile>().offset(row, chunk);
  }

  template <Operand operand>
  VICINO_DEVICE void load_fragment(u32 (&words)[4], u32 first, int more, u32 slice) const {
    const u32 lane = lane_id();
    const u32 row = first + (operand == Operand::a ? lane % 16 : lane / 16 * 8 + lane % 8);
    const u32 chunk = 2 * slice + (operand == Operand::a ? lane / 16 : lane / 8 % 2);
    if constexpr (transposed && same<T, float>) {  // ldmatrix transposes only 16 bits
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) {
        const u32 across = first + more + 8 * (operand == Operand::a ? w % 2 : w / 2) + lane / 4;
        const u32 k = 8 * slice + 4 * (operand == Operand::a ? w / 2 : w % 2) + lane % 4;
        words[w] = shared_at<u32>(address + offset(k, across / 4) + across % 4 * sizeof(T));
      }
    } else if constexpr (transposed) {
      load_transposed(words, address + offset(8 * chunk + lane % 8, (row + more) / 8));
    } else {
      load_matrices(words, address + offset(row, chunk) + more * row_bytes);
    }
    if constexpr (same<T, float> && !tile.is_tf32x3()) {
      VICINO_UNROLL
      for (u32& word : words) word = to_tf32(word);
    }
  }

  VICINO_DEVICE void load_quad(Quad<T>& quad, u32 first, int more, u32 byte) const {
    Pack<typename Quad<T>::Piece, 4> stored;
    if constexpr (transposed) {
      const u32 across = (first + more) * sizeof(T);
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) {
        const u32 chunk = offset(byte / sizeof(T) + w, across / chunk_bytes);
        stored.at[w] = shared_at<T>(address + chunk + across % chunk_bytes);
      }
    } else {
      stored = shared_at<decltype(stored)>(address + offset(first, byte / chunk_bytes) +
                                           byte % chunk_bytes + more * row_bytes);
    }
    quad.set(stored);
  }

  // `first` is a multiple of 64.
  VICINO_DEVICE u64 descriptor(u32 first, int slice) const {
    const u32 start = address + first * tile.row_bytes();
    if constexpr (transposed) {
      return matrix_descriptor(start, panel_bytes, 8 * panel_bytes, tile.k * panel_bytes) +
             slice * panel_bytes;
    }
    return matrix_descriptor(start, tile.row_bytes(), group_stride) + 2 * slice;
  }
};

// A whole step of A for the tensor cores, read from shared memory into registers.
template <Tile tile>
class KeptFragments {
 public:
  static constexpr bool in_registers = true;
  static constexpr bool transposed = false;

  template <class From>
  VICINO_DEVICE explicit KeptFragments(const From& from) {
    VICINO_UNROLL
    for (int n = 0; n < tile.warp_m() / 16 * tile.slices(); ++n) {
      from.template load_fragment<Operand::a>(words_[n], Sums<tile>::first_row(),
                                              n / tile.slices() * row_step, n % tile.slices());
    }
  }

  template <Operand>
  VICINO_DEVICE void load_fragment(u32 (&words)[4], u32, int more, int slice) const {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) words[w] = words_[more / row_step * tile.slices() + slice][w];
  }

 private:
  static constexpr int row_step = Sums<tile>::row_step;

  u32 words_[tile.warp_m() / 16 * tile.slices()][4];
};

// One product's accumulators, rounded, as the A of the next. Its N is that product's K.
template <class Accumulators>
class Rounded {
  static constexpr Tile shape = Accumulators::tile;
  using T = Stored<shape.type>;
  using Pair = Pack<T, 2>;
  static_assert(shape.warp_n() == shape.n, "a warp needs whole rows; use tile.chained()");
  static_assert(sizeof(T) > 1, "int8 sums cannot be chained");
  static_assert(sizeof(T) == 2 || !shape.by_groups(), "TF32 sums cannot be chained by wgmma");

 public:
  // One step of a product on `tile`.
  template <Tile tile>
  struct InRegisters {
    static_assert(
        tile.m == shape.m && tile.warp_m() == shape.warp_m() && tile.type == shape.type &&
            tile.by_groups() == shape.by_groups() && shape.n % tile.k == 0,
        "chained tiles need the same rows on each warp, and a k that divides the first n");
    static constexpr bool in_registers = true;
    static constexpr bool transposed = false;

    const Rounded& all;
    int step;

    template <Operand>
    VICINO_DEVICE void load_fragment(u32 (&words)[4], u32, int more, int slice) const {
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) {
        const int row = more / Accumulators::row_step * 2 + w % 2;
        if constexpr (sizeof(T) == 2) {
          words[w] = bit_cast<u32>(all.pair(row, step * tile.k + 16 * slice + w / 2 * 8));
        } else {  // a lane needs one of each four columns, and holds two adjacent ones of eight
          const auto mine = bit_cast<u64>(all.pair(row, step * tile.k + 8 * slice));
          const u64 pair = from_lane(mine, lane_id() / 4 * 4 + w / 2 * 2 + lane_id() % 4 / 2);
          words[w] = static_cast<u32>(pair >> lane_id() % 2 * 32);
        }
      }
    }

    // A row's columns are spread over four lanes.
    VICINO_DEVICE void load_quad(Quad<T>& quad, u32, int more, u32 byte) const {
      const int column = step * tile.k + byte / sizeof(T);
      const auto mine = bit_cast<Choose<sizeof(T) == 4, u64, u32>>(all.pair(more / 8, column));
      const int lane = lane_id() / 4 * 4 + column % 8 / 2;
      quad.set(bit_cast<Pack<T, 4>>(
          Pack<decltype(+mine), 2>{from_lane(mine, lane), from_lane(mine, lane + 1)}));
    }
  };

  VICINO_DEVICE explicit Rounded(const Accumulators& sums) {
    VICINO_UNROLL
    for (int i = 0; i < 2 * Accumulators::down; ++i) {
      VICINO_UNROLL
      for (int j = 0; j < Accumulators::across; j += 4)
        pairs_[i][j / 4] = sums.template pairs<T, false>(i, j);
    }
  }

 private:
  VICINO_DEVICE Pair pair(int i, int column) const {
    return pairs_[i][column / 32].at[column / 8 % 4];
  }

  Pack<Pair, 4> pairs_[2 * Accumulators::down][Accumulators::across / 4];
};

}  // namespace vicino::kernels
