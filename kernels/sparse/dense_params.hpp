// Writing the rows of sparse sites into a dense grid, as every back end sees it.
#pragma once

#include "checks/reporter.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

struct DenseParams {
  SiteRows sites;  // their bounds are the grid's shape
  Strided features;
  int channels;
  int clouds;
  i64 cells;  // of one cloud
  bool channels_first;
  u32* owners = nullptr;  // for each cell its first row; they start above every row
  void* grid = nullptr;   // it starts as zeros
  i8* written = nullptr;  // whether each row is the first of a cell
  Reporter reporter{};

  VICINO_INLINE BadValue fault_of(const Site& site) const {
    if (site.cloud < 0) return site.cloud == -1 ? BadValue::none : BadValue::negative_cloud;
    return site.cloud < clouds && sites.bounds.holds(site) ? BadValue::none
                                                           : BadValue::outside_site;
  }

  // Within its cloud. It is -1 for padding, and for a site that is outside.
  VICINO_INLINE i64 cell_of(const Site& site) const {
    if (!site.exists() || fault_of(site) != BadValue::none) return -1;
    return (i64{site.cell[0]} * sites.bounds.end[1] + site.cell[1]) * sites.bounds.end[2] +
           site.cell[2];
  }

  // The first step, for every row.
  VICINO_INLINE void claim(const Site& site, int row) const {
    if (const i64 cell = cell_of(site); cell >= 0)
      lower_word(owners + site.cloud * cells + cell, row);
  }

  // The second, for some channels of every row.
  template <class T>
  VICINO_INLINE void write(int row, int first_channel, int end) const {
    const Site site = sites.raw(row);
    const i64 cell = cell_of(site);
    const bool is_first = cell >= 0 && owners[site.cloud * cells + cell] == static_cast<u32>(row);
    if (first_channel == 0) written[row] = is_first ? 1 : 0;
    if (!is_first) return;
    T* to = static_cast<T*>(grid) + site.cloud * cells * channels +
            cell * (channels_first ? 1 : channels);
    for (int channel = first_channel; channel < end; ++channel)
      to[channel * (channels_first ? cells : 1)] = features.at<T>(row, channel);
  }
};

}  // namespace vicino::kernels
