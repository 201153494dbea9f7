// Pooling along a curve. A curve passes through all of a coarse cell before it leaves, so the rows
// of a cell are adjacent in its order, and no sort is needed.
//
// A *head* is a place of an order at which a new cell starts. Both jobs number the heads by a
// prefix sum. Then `write` gets each place, and `pad` each row of the output past the last head.
#pragma once

#include "sparse/integers.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

inline constexpr int head_threads = 1024;

VICINO_ENUM(Pooled, sites, orders);

// The coarse cells, in the order of one curve.
struct CoarseSites {
  SiteRows sites;
  Integers order;
  int stride;
  int clouds;
  int capacity;  // of `coarse`
  bool pads;     // it has that many rows; otherwise it is allocated once the heads are counted
  Site* coarse = nullptr;
  int* needed = nullptr;
  int* parents = nullptr;  // of each row; -1 for padding, or past the capacity
  int* offsets = nullptr;  // of the clouds in `coarse`

  // The last one has no row, and ends the clouds.
  VICINO_INLINE int places() const { return sites.count + 1; }

  VICINO_INLINE int row_at(int place) const {
    const i64 row = place >= 0 && place < sites.count ? order[place] : -1;
    return row >= 0 && row < sites.count ? static_cast<int>(row) : -1;
  }

  VICINO_INLINE Site cell_at(int place) const {
    const int row = row_at(place);
    const Site site = row < 0 ? Site::padding() : sites.raw(row);
    if (!site.exists()) return Site::padding();
    return {site.cloud, {site.cell[0] / stride, site.cell[1] / stride, site.cell[2] / stride}};
  }

  VICINO_INLINE bool is_head(int /*curve*/, int place) const {
    const Site cell = cell_at(place);
    return cell.exists() && !cell.equals(cell_at(place - 1));
  }

  VICINO_INLINE void write(int /*curve*/, int place, int heads_before, bool head) const {
    const Site cell = cell_at(place);
    const int number = heads_before + head - 1;
    const bool is_kept = cell.exists() && number < capacity;
    if (const int row = row_at(place); row >= 0) parents[row] = is_kept ? number : -1;
    if (head && is_kept) coarse[number] = cell;
    const int cloud_before = place == 0 ? -1 : cloud_of(cell_at(place - 1));
    for (int cloud = cloud_of(cell); cloud > cloud_before; --cloud)
      offsets[cloud] = heads_before < capacity ? heads_before : capacity;
  }

  VICINO_INLINE void pad(int /*curve*/, int row) const { coarse[row] = Site::padding(); }

  VICINO_INLINE int cloud_of(const Site& site) const {
    return site.exists() && site.cloud < clouds ? site.cloud : clouds;
  }
};

// Each curve's order of those cells.
struct CoarseOrders {
  Strided orders;  // (rows, curves)
  Integers parents;
  int rows;
  int curves;
  int capacity;  // the coarse rows, of which the last may be padding
  int* coarse = nullptr;

  static constexpr bool pads = true;

  VICINO_INLINE int places() const { return rows; }

  VICINO_INLINE int parent_at(int curve, int place) const {
    const int row = place >= 0 && place < rows ? orders.at<int>(place, curve) : -1;
    const i64 parent = row >= 0 && row < rows ? parents[row] : -1;
    return parent >= 0 && parent < capacity ? static_cast<int>(parent) : -1;
  }

  VICINO_INLINE bool is_head(int curve, int place) const {
    const int parent = parent_at(curve, place);
    return parent >= 0 && parent != parent_at(curve, place - 1);
  }

  VICINO_INLINE void write(int curve, int place, int heads_before, bool head) const {
    if (head && heads_before < capacity)
      coarse[i64{heads_before} * curves + curve] = parent_at(curve, place);
  }

  VICINO_INLINE void pad(int curve, int row) const { coarse[i64{row} * curves + curve] = row; }
};

template <class Job>
struct HeadParams {
  Job job;
  int* totals;  // [curve][block]: the heads among each block's places
  int blocks;   // that count
};

}  // namespace vicino::kernels
