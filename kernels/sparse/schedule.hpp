// On a GPU, a table of pairs is followed by a schedule: the same rows, sorted so that neighbours
// in it use the same taps. A tile can then skip the taps that none of its rows has. Results do not
// depend on the order, which varies between runs.
//
//   lines of the tensor   what they hold, for each row or each position in the order
//   taps                  the table
//   taps                  the table in that order
//   1                     the order: a row, or its complement if it is padding
//   ceil(taps / 32)       for each group of positions, a bit for each tap that any of them has
//
// The masks fill little of their lines. Where that leaves enough room, the schedule's own lines are
// moved apart to start on cache lines, which are quicker to write whole.
//
// Where none of a stretch of `schedule_threads` positions has a tap, its entries in that order may
// be left unwritten. So no tile may span two stretches.
#pragma once

#include "checks/reporter.hpp"
#include "sparse/pairs.hpp"
#include "tile/window.hpp"

namespace vicino::kernels {

inline constexpr int group_rows = 16;
inline constexpr int schedule_threads = 1024;
inline constexpr int schedule_bins = 512;
inline constexpr int bin_copies = 4;  // additions to one cache line wait for each other

struct Schedule {
  int* start;
  int rows;
  int stride;
  int taps;

  VICINO_INLINE static Schedule after(int* table, int rows, int taps) {
    const int spare = rows < 2048 ? 0 : 31;
    return {table + ((i64{taps} * rows + spare) & ~spare), rows, (rows + spare) & ~spare, taps};
  }

  VICINO_INLINE static constexpr i64 lines_for(i64 taps) {
    return 2 * taps + 1 + ceil_div<i64>(taps, 32);
  }
  template <class Size>
  static Size taps_in(const Size& lines) {
    return (lines - 1) * 32 / 65;
  }

  VICINO_INLINE int groups() const { return ceil_div(rows, group_rows); }
  VICINO_INLINE int* inputs(int tap) const { return start + i64{tap} * stride; }
  VICINO_INLINE int* order() const { return inputs(taps); }
  VICINO_INLINE int* masks(int word) const { return inputs(taps + 1) + word * groups(); }
};

// Cutting a window in three along each axis makes 27 cells. A row's shape has a bit for each cell
// in which it has a neighbour, and its planes a bit for each of the nine slabs with one. Most rows
// lie on surfaces, so sorting by planes, and then by shape, wastes fewer taps than by shape alone.
VICINO_INLINE constexpr u32 planes_of(u32 shape) {
  u32 planes = 0;
  for (int third = 0; third < 3; ++third) {
    planes |= u32{(shape & 0x1ffU << 9 * third) != 0} << (6 + third) |
              u32{(shape & 0x01c0e07U << 3 * third) != 0} << (3 + third) |
              u32{(shape & 0x1249249U << third) != 0} << third;
  }
  return planes;
}

inline constexpr u32 padding_shape = 1U << 31;

// The rows with the most planes come first, since they take longest.
VICINO_INLINE constexpr int bin_of(u32 shape) { return schedule_bins - 1 - planes_of(shape); }

struct WindowSize {
  int a, b, c;

  VICINO_INLINE constexpr int taps() const { return a * b * c; }
  VICINO_INLINE constexpr int cell_of(int tap) const {
    return tap / (b * c) * 3 / a * 9 + tap / c % b * 3 / b * 3 + tap % c * 3 / c;
  }
};

struct MapConfig {
  Axis a, b, c;
  bool submanifold;
  VICINO_FIELDS(MapConfig, a, b, c, submanifold)

  VICINO_INLINE constexpr WindowSize size() const { return {a.taps, b.taps, c.taps}; }

  // By one block, with a thread for each row and plane.
  VICINO_INLINE constexpr int linked_rows() const { return a.taps == 1 ? 64 : 32; }
  VICINO_INLINE constexpr int linking_threads() const { return linked_rows() * a.taps; }
};

struct MapParams {
  struct alignas(8) Ticket {
    u32 shape;
    int row;
  };

  struct Side {
    MapSide rows;
    Pack<int, 4>* checked;  // its sites, or padding; the first can always be read
    u32* shapes;
    int* bins;  // zeros: each one's rows that are placed, and then the copies that count them
    Ticket* by_bin;
  };

  Side sides[2];  // the outputs', and then the inputs'
  int padding[3];
  Reporter reporter;
};

}  // namespace vicino::kernels
