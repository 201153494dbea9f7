// The hashed grid's arithmetic: which bucket holds a point, and which buckets a ball can reach.
//
// This is spatial hashing (Teschner et al., 2003), with cubic cells slightly wider than the radius.
// A line of cells along x maps to consecutive buckets, from a hash of (cloud, y, z) on. So at most
// nine spans of buckets cover a ball, and the sorted points of a span are one run of memory.
#pragma once

#include "index/clouds.hpp"
#include "ptx/root.hpp"

namespace vicino::kernels {

inline constexpr int cell_bits = 12;  // positions are fixed-point, 4096 units a cell
inline constexpr int cell_units = 1 << cell_bits;
inline constexpr int min_bucket_bits = 8;
inline constexpr int ball_lines = 9;
inline constexpr int max_runs = ball_lines + 1;  // one span may wrap round the table's end

// 2^32 times 1/p and 1/p^2 for the plastic number p. Integer combinations of the two stay far from
// multiples of 2^32, which spreads neighbouring lines evenly over a table of any size.
inline constexpr u32 y_step = 0xc13fa9a9;
inline constexpr u32 z_step = 0x91e10da5;
inline constexpr u32 cloud_step = 0x9e3779b9;

// True if no two lines of one ball can share a bucket, even in the smallest table. This is why
// hash collisions never count a point twice.
VICINO_INLINE constexpr bool lines_stay_apart() {
  constexpr u32 longest_span = 3;
  for (int dy = -2; dy <= 2; ++dy) {
    for (int dz = -2; dz <= 2; ++dz) {
      const u32 apart = static_cast<u32>(dy) * y_step + static_cast<u32>(dz) * z_step;
      if ((dy != 0 || dz != 0) && apart >> (32 - min_bucket_bits) <= longest_span) return false;
    }
  }
  return true;
}
static_assert(lines_stay_apart());

struct Position {
  i64 x, y, z;
};

struct Span {
  u32 first;  // bucket
  u32 size;
};

struct GridShape {
  double cells_per_length;
  int bucket_bits;

  VICINO_INLINE u32 buckets() const { return 1U << bucket_bits; }

  // Doubles from 2^40 up are 2^-12 apart, so the sum's bits are the fixed-point position. Past
  // 2^40 cells the units grow with the exponent. Thus any finite coordinate has a position, and
  // two positions never differ by more than their coordinates do, plus 2 units of rounding.
  VICINO_INLINE i64 position(double coordinate) const {
    const i64 units =
        bit_cast<i64>(fabs(coordinate) * cells_per_length + 0x1p40) - bit_cast<i64>(0x1p40);
    const i64 negative = bit_cast<i64>(coordinate) >> 63;  // a branch here would be unpredictable
    return (units ^ negative) - negative;
  }

  template <class Scalar>
  VICINO_INLINE Position position(const Point<Scalar>& point) const {
    return {position(point.x), position(point.y), position(point.z)};
  }

  VICINO_INLINE static u32 cell(i64 position) { return static_cast<u32>(position >> cell_bits); }

  // The bucket of `column` in the line that lies (dy, dz) cells from `at`.
  VICINO_INLINE u32 bucket(int cloud, const Position& at, int dy, int dz, u32 column) const {
    const u32 line = static_cast<u32>(cloud) * cloud_step + (cell(at.y) + dy) * y_step +
                     (cell(at.z) + dz) * z_step;
    return ((line >> (32 - bucket_bits)) + column) & (buckets() - 1);
  }

  VICINO_INLINE u32 bucket(int cloud, const Position& at) const {
    return bucket(cloud, at, 0, 0, cell(at.x));
  }

  // The buckets of one of the nine lines around `centre` that lie within `radius` units of it.
  VICINO_INLINE Span span(int cloud, const Position& centre, int radius, int line) const {
    return span(cloud, centre, radius, line % 3 - 1, line / 3 - 1);
  }

  VICINO_INLINE Span span(int cloud, const Position& centre, int radius, int dy, int dz) const {
    const int rest = radius * radius - squared_gap(centre.y, dy) - squared_gap(centre.z, dz);
    const int touches = ~(rest >> 31);  // as a mask, since a branch would be unpredictable
    const int half = static_cast<int>(rough_root(static_cast<float>(rest & touches))) + 1;
    const int inside = static_cast<int>(centre.x & (cell_units - 1));
    const int first = (inside - half) >> cell_bits;
    const int size = ((inside + half) >> cell_bits) - first + 1;
    return {bucket(cloud, centre, dy, dz, cell(centre.x) + first),
            static_cast<u32>(size & touches)};
  }

  // To the nearest position in the cell `step` cells along.
  VICINO_INLINE static int squared_gap(i64 position, int step) {
    const int inside = static_cast<int>(position & (cell_units - 1));
    const int gap = step < 0 ? inside + 1 : step * (cell_units - inside);
    return gap * gap;
  }
};

// A grid's table, ready for balls of one radius.
struct GridLookup {
  GridShape shape;
  const int* starts;  // for each bucket and one past the last, its first sorted point
  int radius;         // in units, with room for rounding; under cell_units

  // Calls `visit(begin, end)` for each run of sorted points that may lie in the ball. Runs are
  // disjoint, and many are empty. They may also hold far points, and points of other clouds.
  template <class Scalar, class Visit>
  VICINO_INLINE void for_each_run(int cloud, const Point<Scalar>& query, Visit visit) const {
    const Position centre = shape.position(query);
    int begin[max_runs];
    int end[max_runs];
    u32 wrapped = 0;
    VICINO_UNROLL
    for (int line = 0; line < ball_lines; ++line) {
      const Span span = shape.span(cloud, centre, radius, line);
      const u32 stop = span.first + span.size;
      const bool wraps = stop > shape.buckets();
      wrapped = wraps ? stop - shape.buckets() : wrapped;
      begin[line] = starts[span.first];
      end[line] = starts[wraps ? shape.buckets() : stop];
    }
    begin[ball_lines] = 0;
    end[ball_lines] = wrapped == 0 ? 0 : starts[wrapped];
    VICINO_UNROLL
    for (int run = 0; run < max_runs; ++run) visit(begin[run], end[run]);
  }
};

// Orders queries so that those close in space are close in time, and share cached rows. Any order
// gives the same results. Clouds keep their order; in a cloud, cubes of cells are hashed to slots,
// and a cube's 2x2x2 blocks of cells are in Morton order.
struct QueryOrder {
  int cube_bits;  // a cube is 2^cube_bits blocks a side
  int row_shift;  // 2^row_shift queries a bucket, on average

  VICINO_INLINE u32 cube_mask() const { return (1U << (3 * cube_bits)) - 1; }
  VICINO_INLINE u32 buckets(int rows) const { return (bucket_of_row(rows) | cube_mask()) + 1; }

  // Padding and invalid queries have no position, and stay where they are.
  VICINO_INLINE u32 bucket_of_row(int row) const { return static_cast<u32>(row) >> row_shift; }

  VICINO_INLINE u32 bucket(const Cloud& cloud, const Position& at) const {
    const auto x = static_cast<u32>(at.x >> (cell_bits + 1));
    const auto y = static_cast<u32>(at.y >> (cell_bits + 1));
    const auto z = static_cast<u32>(at.z >> (cell_bits + 1));
    const u32 cube =
        (x >> cube_bits) * cloud_step + (y >> cube_bits) * y_step + (z >> cube_bits) * z_step;
    const auto slot = static_cast<int>((u64{cube} * static_cast<u32>(cloud.size)) >> 32);
    const u32 curve = spread(x) | spread(y) << 1 | spread(z) << 2;
    return (bucket_of_row(cloud.first_row + slot) & ~cube_mask()) | (curve & cube_mask());
  }

  // dcba -> d00c00b00a
  VICINO_INLINE static u32 spread(u32 v) {
    return (v & 1) | (v & 2) << 2 | (v & 4) << 4 | (v & 8) << 6;
  }
};

}  // namespace vicino::kernels
