// The distinct sites among numbered candidates, in the order of their first appearance. Both back
// ends run the same steps, each on all its items at once:
//
//   insert   leaves a bit set for each candidate that is the first of its site
//   (count)  sums those bits up to each word, so that a first candidate knows its place
//   write    puts the sites in their places
//   assign   gives each row the place of its site
#pragma once

#include "checks/reporter.hpp"
#include "index/clouds.hpp"
#include "sparse/site_window.hpp"

namespace vicino::kernels {

inline constexpr int count_threads = 1024;

// One candidate for each point: the cell that it is in.
struct PointCells {
  static constexpr bool one_for_each_row = true;

  Clouds points;
  Type type;
  double size[3];
  double origin[3];
  Bounds bounds;

  VICINO_INLINE int rows() const { return points.batch.rows; }

  // Padding for an invalid point. Cells past the limit stop just outside it.
  VICINO_INLINE Site raw(u32 row) const { return locate(row, nullptr); }

  // Also gives the point's place within its cell, from 0 to 1 on each axis.
  VICINO_INLINE Site locate(u32 row, double* within) const {
    switch (type) {
      case Type::float32: return cell_of<float>(row, within);
      case Type::float64: return cell_of<double>(row, within);
      case Type::float16: return cell_of<Float16>(row, within);
      default: return cell_of<BFloat16>(row, within);
    }
  }

  template <class Visit>
  VICINO_INLINE void for_each(int row, Visit visit) const {
    if (const Site site = raw(row); site.exists() && bounds.holds(site)) visit(row, site);
  }

  template <class T>
  VICINO_INLINE Site cell_of(int row, double* within) const {
    using Scalar = Widened<T>;
    const Cloud cloud = points.batch.cloud_at(row);
    const Point<Scalar> point = points.point<Scalar, T>(cloud, row);
    if (!point.valid()) return Site::padding();
    const auto on = [&](int axis, Scalar coordinate) {
      const Scalar cells = clamp<Scalar>((coordinate - Scalar(origin[axis])) / Scalar(size[axis]),
                                         Scalar(-1.5) * cell_limit, Scalar(cell_limit));
      const auto whole = static_cast<int>(cells);
      const int cell = whole - (static_cast<Scalar>(whole) > cells);
      if (within != nullptr) within[axis] = static_cast<double>(cells) - cell;
      return cell;
    };
    return {cloud.id, {on(0, point.x), on(1, point.y), on(2, point.z)}};
  }
};

// One candidate for each site and tap: the output site that reads it there.
struct WindowCells {
  static constexpr bool one_for_each_row = false;

  SiteRows sites;
  SiteWindow window;
  Bounds bounds;

  VICINO_INLINE int rows() const { return sites.count; }

  VICINO_INLINE Site raw(u32 number) const {
    const u32 taps = window.taps();
    return window.divide(sites.raw(number / taps))
        .quotient.plus(window.tap(number % taps).quotient);
  }

  template <class Visit>
  VICINO_INLINE void for_each(int row, Visit visit) const {
    const Site row_site = sites.checked(row);
    if (!row_site.exists()) return;
    const int taps = window.taps();
    window.for_each(row_site, [&](int tap, const Site& site) {
      if (bounds.holds(site)) visit(row * taps + tap, site);
    });
  }
};

template <class Source>
struct Distinct {
  Source source;
  SiteTable table;
  u32* firsts;  // a bit for each candidate; they start at zero
  int* before;  // for each word of those, the bits in earlier ones
  int words;
  int* needed;
  Site* sites;
  int capacity;
  bool padded;            // `sites` has that many rows, however few are needed
  int* site_of_row;       // if each row has one; `insert` leaves slots in it, or -1
  int* totals = nullptr;  // on a GPU, a zero for each block that counts

  Reporter reporter{};

  // `cells` is the source, or a faster form of it.
  template <class Cells>
  VICINO_INLINE void insert(const Cells& cells, u32 number, const Site& site) const {
    const auto [slot, held] = table.insert(cells, site, number);
    if (Source::one_for_each_row) site_of_row[number] = static_cast<int>(slot);
    if (held < number) return;
    // A candidate that is displaced gets two flips, in either order.
    flip_bits(firsts + number / 32, 1U << number % 32);
    if (held != SiteTable::vacant) flip_bits(firsts + held / 32, 1U << held % 32);
  }

  // Only the candidates whose bits are in `part`, which has no gaps.
  template <class Cells>
  VICINO_INLINE void write(const Cells& cells, int word, u32 part = ~0U) const {
    int place = before[word] + count_bits(firsts[word] & ~part & (part - 1));
    for (u32 bits = firsts[word] & part; bits != 0 && place < capacity; bits &= bits - 1) {
      sites[place++] = cells.raw(32U * word + lowest_bit(bits));
    }
  }

  VICINO_INLINE void assign(int row) const {
    if (site_of_row[row] < 0) return;
    const u32 first = table.slots[site_of_row[row]] & table.numbers;
    const int place =
        before[first / 32] + count_bits(firsts[first / 32] & ((1U << first % 32) - 1));
    site_of_row[row] = place < capacity ? place : -1;
  }
};

}  // namespace vicino::kernels
