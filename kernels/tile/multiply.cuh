// sums += one step of A times one step of B, by the tile's multiplier.
#pragma once

#include "tile/operand.cuh"

namespace vicino::kernels {

template <int slices, class Part, class A, class B>
VICINO_DEVICE void multiply_by_mma(Part& sums, const A& a, const B& b) {
  constexpr Tile tile = Part::tile;
  VICINO_UNROLL
  for (int slice = 0; slice < slices; ++slice) {
    u32 rows[Part::down][4];
    VICINO_UNROLL
    for (int i = 0; i < Part::down; ++i) {
      a.template load_fragment<Operand::a>(rows[i], Part::first_row(), 16 * i, slice);
    }
    VICINO_UNROLL
    for (int j = 0; j < Part::across; j += 2) {
      u32 columns[4];
      b.template load_fragment<Operand::b>(columns, Part::first_column(), 8 * j, slice);
      VICINO_UNROLL
      for (int i = 0; i < Part::down; ++i) {
        mma<Stored<tile.type>>(sums.fragments[i][j], rows[i], columns[0], columns[1]);
        mma<Stored<tile.type>>(sums.fragments[i][j + 1], rows[i], columns[2], columns[3]);
      }
    }
  }
}

// Each thread computes the sums that tensor cores would have given it.
template <int slices, class Part, class A, class B>
VICINO_DEVICE void multiply_by_fma(Part& sums, const A& a, const B& b) {
  constexpr Tile tile = Part::tile;
  using Piece = Quad<Stored<tile.type>>;
  constexpr u32 bytes = slices * slice_bytes;
  constexpr int unrolled = A::in_registers ? bytes / Piece::bytes : 1;
#pragma unroll unrolled
  for (u32 byte = 0; byte < bytes; byte += Piece::bytes) {
    Piece rows[2 * Part::down];
    VICINO_UNROLL
    for (int i = 0; i < 2 * Part::down; ++i) a.load_quad(rows[i], Part::row(0), 8 * i, byte);
    VICINO_UNROLL
    for (int j = 0; j < 2 * Part::across; ++j) {
      Piece column;
      b.load_quad(column, Part::first_column() + lane_id() % 4 * 2 + j % 2, j / 2 * 8, byte);
      VICINO_UNROLL
      for (int i = 0; i < 2 * Part::down; ++i) {
        rows[i].add_product(sums.fragments[i / 2][j / 2][i % 2 * 2 + j % 2], column);
      }
    }
  }
}

// Without `add`, the product replaces the sums.
template <int slices, class Part, class A, class B>
VICINO_DEVICE void multiply_by_wgmma(Part& sums, const A& a, const B& b, bool add = true) {
  constexpr Tile tile = Part::tile;
  using Wgmma = WarpGroupProduct<Stored<tile.type>, tile.n, A::transposed, B::transposed>;
  wgmma_begin();
  VICINO_UNROLL
  for (int slice = 0; slice < slices; ++slice) {
    VICINO_UNROLL
    for (int i = 0; i < Part::down; ++i) {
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

// Of the step's first `slices`. wgmma only starts: until `wait_for_multiplies`, the sums and the
// operands are in use.
template <int slices, class Part, class A, class B>
VICINO_DEVICE void multiply_first(Part& sums, const A& a, const B& b) {
  constexpr Tile tile = Part::tile;
  static_assert(!B::in_registers, "only A can be in registers");
  if constexpr (tile.multiplier == Multiplier::wgmma) {
    multiply_by_wgmma<slices>(sums, a, b);
  } else if constexpr (tile.multiplier == Multiplier::mma) {
    multiply_by_mma<slices>(sums, a, b);
  } else {
    multiply_by_fma<slices>(sums, a, b);
  }
}

template <class Part, class A, class B>
VICINO_DEVICE void multiply(Part& sums, const A& a, const B& b) {
  multiply_first<Part::tile.slices()>(sums, a, b);
}

// Until at most `left` are under way.
template <int left, class Part>
VICINO_DEVICE void wait_for_multiplies(Part& sums) {
  if constexpr (Part::tile.by_groups()) {
    wgmma_wait<left>();
    if constexpr (left == 0) pin_sums(sums.fragments);
  }
}

}  // namespace vicino::kernels
