// The source of distinct.hpp for merge_sites.
#pragma once

#include "sparse/sites.hpp"

namespace vicino::kernels {

// One candidate for each site: the cell that holds it, in a grid `stride` times as coarse.
struct CoarseCells {
  static constexpr bool one_for_each_row = true;

  SiteRows sites;
  int stride[3];

  VICINO_INLINE int rows() const { return sites.count; }

  VICINO_INLINE Site raw(u32 row) const {
    Site site = sites.raw(row);
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      site.cell[axis] = divide_cell(site.cell[axis], stride[axis]);
    return site;
  }

  template <class Visit>
  VICINO_INLINE void for_each(int row, Visit visit) const {
    if (sites.checked(row).exists()) visit(row, raw(row));
  }
};

}  // namespace vicino::kernels
