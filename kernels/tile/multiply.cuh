// Accumulators += one K step of A times one of B, by mma.sync, wgmma, three TF32 products or FMA.
#pragma once

#include "tile/tf32x3.cuh"

namespace vicino::kernels {

template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_mma(Accumulators& sums, const A& a, const B& b) {
  constexpr Tile tile = Accumulators::tile;
  VICINO_UNROLL
  for (int slice = 0; slice < slices; ++slice) {
    u32 rows[Accumulators::down][4];
    VICINO_UNROLL
    for (int i = 0; i < Accumulators::down; ++i) {
      a.template load_fragment<Operand::a>(rows[i], Accumulators::first_row(), 16 * i, slice);
    }
    VICINO_UNROLL
    for (int j = 0; j < Accumulators::across; j += 2) {
      u32 columns[4];
      b.template load_fragment<Operand::b>(columns, Accumulators::first_column(), 8 * j, slice);
      VICINO_UNROLL
      for (int i = 0; i < Accumulators::down; ++i) {
        mma<Stored<tile.type>>(sums.fragments[i][j], rows[i], columns[0], columns[1]);
        mma<Stored<tile.type>>(sums.fragments[i][j + 1], rows[i], columns[2], columns[3]);
      }
    }
  }
}

// With this lane's second and third bits exchanged. Shared memory serves twice as many lanes at
// once if each has the address of a lane one or two away. Here that holds for rows and for columns.
VICINO_DEVICE u32 swapped_lane() {
  const u32 lane = lane_id();
  return (lane & ~6U) | (lane & 2) << 1 | (lane & 4) >> 1;
}

// Gives each lane the accumulators of that lane, or its own back.
template <class Accumulators>
VICINO_DEVICE void swap_lanes(Accumulators& sums) {
  sums.apply([](int, int, auto sum) { return from_lane(sum, swapped_lane()); });
}

// Each thread computes the accumulators that `lane` would hold in the tensor cores' layout.
template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_fma(Accumulators& sums, const A& a, const B& b,
                                   u32 lane = lane_id()) {
  constexpr Tile tile = Accumulators::tile;
  using Piece = Quad<Stored<tile.type>>;
  constexpr u32 bytes = slices * slice_bytes;
  constexpr int unrolled = A::in_registers ? bytes / Piece::bytes : 2;
#pragma unroll unrolled
  for (u32 byte = 0; byte < bytes; byte += Piece::bytes) {
    Piece rows[2 * Accumulators::down];
    VICINO_UNROLL
    for (int i = 0; i < 2 * Accumulators::down; ++i)
      a.load_quad(rows[i], Accumulators::first_row() + lane / 4, 8 * i, byte);
    VICINO_UNROLL
    for (int j = 0; j < 2 * Accumulators::across; ++j) {
      Piece column;
      b.load_quad(column, Accumulators::first_column() + lane % 4 * 2 + j % 2, j / 2 * 8, byte);
      VICINO_UNROLL
      for (int i = 0; i < 2 * Accumulators::down; ++i) {
        rows[i].add_product(sums.fragments[i / 2][j / 2][i % 2 * 2 + j % 2], column);
      }
    }
  }
}

// Without `add`, the product replaces the accumulators.
template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_by_wgmma(Accumulators& sums, const A& a, const B& b, bool add = true) {
  constexpr Tile tile = Accumulators::tile;
  using Wgmma = WarpGroupProduct<Stored<tile.type>, tile.n, A::transposed, B::transposed>;
  wgmma_begin();
  VICINO_UNROLL
  for (int slice = 0; slice < slices; ++slice) {
    VICINO_UNROLL
    for (int i = 0; i < Accumulators::down; ++i) {
      if constexpr (A::in_registers) {
        u32 rows[4];
        a.template load_fragment<Operand::a>(rows, 0, 64 * i, slice);
        Wgmma::start(sums.fragments[i], rows, b.descriptor(0, slice), add || slice > 0);
      } else {
        Wgmma::start(sums.fragments[i], a.descriptor(sums.group_row + 64 * i, slice),
                     b.descriptor(0, slice), add || slice > 0);
      }
    }
  }
  wgmma_commit();
}

// Multiplies the step's first `slices`. wgmma is asynchronous: the accumulators and the operands
// stay in use until `wait_for_multiplies`.
template <int slices, class Accumulators, class A, class B>
VICINO_DEVICE void multiply_first(Accumulators& sums, const A& a, const B& b) {
  constexpr Tile tile = Accumulators::tile;
  static_assert(!B::in_registers, "only A can be in registers");
  static_assert(!tile.b_in_parts(), "that tile needs multiply_by_parts");
  if constexpr (tile.multiplier == Multiplier::wgmma) {
    multiply_by_wgmma<slices>(sums, a, b);
  } else if constexpr (tile.multiplier == Multiplier::mma) {
    multiply_by_mma<slices>(sums, a, b);
  } else if constexpr (tile.multiplier == Multiplier::tf32x3) {
    multiply_by_tf32x3<slices>(sums, a, b);
  } else {
    multiply_by_fma<slices>(sums, a, b);
  }
}

template <class Accumulators, class A, class B>
VICINO_DEVICE void multiply(Accumulators& sums, const A& a, const B& b) {
  multiply_first<Accumulators::tile.slices()>(sums, a, b);
}

// Waits until at most `left` wgmma groups are in flight.
template <int left, class Accumulators>
VICINO_DEVICE void wait_for_multiplies(Accumulators& sums) {
  if constexpr (Accumulators::tile.by_groups()) {
    wgmma_wait<left>();
    if constexpr (left == 0) pin_sums(sums.fragments);
  }
}

}  // namespace vicino::kernels
