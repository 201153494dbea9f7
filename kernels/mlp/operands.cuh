// The tile layer's operands for one unit's products: squares of activations, and packed weights.
#pragma once

#include "mlp/elements.cuh"
#include "mlp/fma.cuh"
#include "ptx/address.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// Every warp group has a whole unit. fragments[0][j] are a thread's sums in granule j.
template <Tile tile>
struct UnitSums : Sums<tile, false> {
  VICINO_DEVICE static u32 first_row() { return threadIdx.x % group_threads / 32 * 16; }
  VICINO_DEVICE static int row(int half) { return line_of(threadIdx.x % group_threads, half); }
  VICINO_DEVICE static int column(int granule, int i) {
    return granule * granule_rows + lane_id() % 4 * 2 + i;
  }

  VICINO_DEVICE float& at(int half, int granule, int i) {
    return this->fragments[0][granule][2 * half + i];
  }

  // Calls `visit(half, granule, i, sum)`.
  template <class Visit>
  VICINO_DEVICE void for_each(Visit visit) {
    VICINO_UNROLL
    for (int n = 0; n < 4 * unit_quads; ++n)
      visit(n / 2 % 2, n / 4, n % 2, at(n / 2 % 2, n / 4, n % 2));
  }
};

// A TF32 square in shared memory is two panels of swizzled lines, which hold 32 columns each.
VICINO_DEVICE u32 in_panels(u32 line, u32 column) {
  return swizzled(column / 32 * unit_size + line, column % 32 / 4, 8) + column % 4 * 4;
}

// 32 of its lines as k, which only mma can take. Within a slice they come in the order 0, 2, 4, 6,
// 1, 3, 5, 7, which spreads them over the banks, so the other operand must be one of these too.
struct AcrossPanels {
  static constexpr bool in_registers = false;

  u32 address;

  template <Operand operand>
  VICINO_DEVICE void load_fragment(u32 (&words)[4], u32 first, int more, u32 slice) const {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      const int lower = operand == Operand::a ? w % 2 : w / 2;
      const int later = operand == Operand::a ? w / 2 : w % 2;
      const u32 lane = lane_id();
      words[w] =
          shared_at<u32>(address + 8 * slice * panel_bytes +
                         in_panels(lane % 4 * 2 + later, first + more + 8 * lower + lane / 4));
    }
  }
};

// 64 lines of 64 elements. A gathered square has a line for each row. The others have one for each
// filter, unless they are `turned`, since tensor cores cannot read TF32 transposed. A spilled one
// is in global memory, where only FMA reads it in place.
template <Tile tile, bool spilled>
struct Square {
  using T = Stored<tile.type>;
  static constexpr bool for_fma = tile.multiplier == Multiplier::fma;
  static constexpr bool turned = !for_fma && sizeof(T) == 4;
  static constexpr int steps = unit_size / tile.k;

  Choose<spilled, char*, u32> start;

  VICINO_DEVICE static u32 offset(u32 line, u32 column) {
    if constexpr (turned) return in_panels(line, column);
    if constexpr (for_fma) return ChunkStrips<T, fma_pitch>::place(line, column) * sizeof(T);
    return swizzled(line, column / 8, 8) + column % 8 * sizeof(T);
  }

  template <class Value>
  VICINO_DEVICE Value& at(u32 line, u32 column) const {
    if constexpr (spilled) {
      return *reinterpret_cast<Value*>(start + offset(line, column));
    } else {
      return shared_at<Value>(start + offset(line, column));
    }
  }

  // One filter's values in two adjacent rows.
  VICINO_DEVICE void put(u32 filter, u32 row, const Pack<T, 2>& pair) const {
    if constexpr (turned) {
      at<T>(row, filter) = pair.at[0];
      at<T>(row + 1, filter) = pair.at[1];
    } else {
      at<Pack<T, 2>>(filter, row) = pair;
    }
  }

  VICINO_DEVICE void prefetch() const {
    constexpr u32 sector = 32;
    VICINO_UNROLL
    for (u32 byte = 0; byte < unit_size * unit_size * sizeof(T); byte += group_threads * sector)
      prefetch_to_l1(&at<char>(0, 0) + byte + threadIdx.x % group_threads * sector);
  }

  // One step of a product, whose k runs along the lines or across them.
  template <bool along_lines>
  VICINO_DEVICE auto operand(u32 step) const {
    constexpr Order order = along_lines ? Order::along_k : Order::transposed;
    const u32 first = along_lines ? offset(0, step * tile.k) : offset(step * tile.k, 0);
    if constexpr (for_fma) {
      if (spilled) prefetch();  // or else each load would wait for L2 by itself
      return ChunkStrips<T, fma_pitch, order>{&at<T>(0, 0)};
    } else if constexpr (turned && !along_lines) {
      return AcrossPanels{start + first};
    } else {
      return InShared<tile, order>{start + first};
    }
  }
};

// A warp group's two slots in shared memory, through which tensor cores read spilled squares.
template <MlpPass pass>
struct Staging {
  static constexpr Tile tile = pass.tile();
  static constexpr u32 bytes = pass.square_bytes();

  int group;

  VICINO_DEVICE Square<tile, false> slot(int number) const {
    constexpr u32 first = pass.first_ring();
    return {dynamic_shared() + first + (2 * group + number) * bytes};
  }

  // Afterwards no warp of the group still reads either slot.
  VICINO_DEVICE void sync() const { sync_warp_group(pass.layout.teams + group); }

  VICINO_DEVICE void start(int number, const Square<tile, true>& from) const {
    const u32 own = threadIdx.x % group_threads * chunk_bytes;
    VICINO_UNROLL
    for (u32 byte = 0; byte < bytes; byte += group_threads * chunk_bytes)
      copy_chunk(slot(number).start + own + byte, from.start + own + byte);
    ChunkCopy::commit();
  }

  VICINO_DEVICE void finish() const {
    ChunkCopy::wait<0>();
    if constexpr (tile.by_groups()) publish_to_tma();
    sync();
  }
};

// Keeps the compiler from holding one product's operands in registers for the next, which spills.
VICINO_DEVICE void forget_loads() { asm volatile("" ::: "memory"); }

// One step of a unit's packed weights. A slice is a fragment for each of the group's threads.
template <Tile tile>
class WeightStep {
 public:
  static constexpr bool in_registers = true;
  static constexpr bool transposed = false;

  VICINO_DEVICE WeightStep(const char* start, int slices_left) {
    const auto* fragments =
        reinterpret_cast<const Pack<u32, 4>*>(start) + threadIdx.x % group_threads;
    VICINO_UNROLL
    for (int slice = 0; slice < tile.slices(); ++slice) {
      if (slice < slices_left) fragments_[slice] = fragments[slice * group_threads];
    }
  }

  template <Operand>
  VICINO_DEVICE void load_fragment(u32 (&words)[4], u32, int, int slice) const {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) words[w] = fragments_[slice].at[w];
  }

 private:
  Pack<u32, 4> fragments_[tile.slices()];
};

template <MlpPass pass, int slices, class A, class B>
VICINO_DEVICE void add_step(UnitSums<pass.tile()>& sums, const A& weights, const B& square) {
  if constexpr (pass.tile().b_in_parts()) {
    constexpr u32 first = pass.resident_bytes(), bytes = pass.low_bytes();
    const int group = warp_id() / 4;
    multiply_by_cutting<slices>(sums, weights, square, dynamic_shared() + first + group * bytes,
                                [=] { sync_warp_group(pass.layout.teams + group); });
  } else {
    multiply_first<slices>(sums, weights, square);
    wait_for_multiplies<0>(sums);
  }
}

template <MlpPass pass, int slices, class SquareAt>
VICINO_DEVICE auto product_by_tensor_cores(const char* weights, SquareAt square_at) {
  constexpr Tile tile = pass.tile();
  constexpr int steps = slices / tile.slices();
  constexpr int unrolled = steps == 2 && !tile.is_tf32x3() ? 2 : 1;
  UnitSums<tile> sums;
  WeightStep<tile> next(weights, slices);
#pragma unroll unrolled
  for (int step = 0; step < steps; ++step) {
    forget_loads();
    const WeightStep<tile> now = next;
    next = {weights += tile.slices() * unit_slice_bytes, slices - (step + 1) * tile.slices()};
    add_step<pass, tile.slices()>(sums, now, square_at(step));
  }
  if constexpr (slices % tile.slices() > 0) {
    forget_loads();
    add_step<pass, slices % tile.slices()>(sums, next, square_at(steps));
  }
  return sums;
}

// One unit of a packed matrix of `slices` slices, times the operands `square_at(0)` and on.
template <MlpPass pass, int slices, class SquareAt>
VICINO_DEVICE auto weights_times(const char* matrix, int unit, SquareAt square_at) {
  constexpr Tile tile = pass.tile();
  using T = Stored<tile.type>;
  const char* weights = matrix + unit * (slices * unit_slice_bytes);
  if constexpr (tile.multiplier == Multiplier::fma) {
    return product_by_fma<UnitSums<tile>, slices * slice_bytes / sizeof(T)>(
        ChunkStrips<T, unit_size>{reinterpret_cast<const T*>(weights)}, square_at);
  } else {
    return product_by_tensor_cores<pass, slices>(weights, square_at);
  }
}

}  // namespace vicino::kernels
