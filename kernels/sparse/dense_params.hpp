// Writing the rows of sparse sites into a dense grid, as every back end sees it.
#pragma once

#include "checks/reporter.hpp"
#include "sparse/matrix.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

inline constexpr int gathered_channels = 32;  // by one thread

struct DenseParams {
  SiteRows sites;  // their bounds are the grid's shape
  Strided features;
  int channels;
  int clouds;
  i64 cells;  // of one cloud
  i64 cloud_stride, channel_stride, cell_strides[3];
  u32* owners = nullptr;  // for each cell its first row; they start above every row
  void* grid = nullptr;   // it starts as zeros
  i8* written = nullptr;  // whether each row is the first of a cell; may be null
  Reporter reporter{};

  VICINO_INLINE BadValue fault_of(const Site& site) const {
    if (site.cloud < 0) return site.cloud == -1 ? BadValue::none : BadValue::negative_cloud;
    return site.cloud < clouds && sites.bounds.holds(site) ? BadValue::none
                                                           : BadValue::outside_site;
  }

  // Null for padding, and for a site that is outside.
  VICINO_INLINE u32* owner_of(const Site& site) const {
    if (!site.exists() || fault_of(site) != BadValue::none) return nullptr;
    return owners + site.cloud * cells +
           (i64{site.cell[0]} * sites.bounds.end[1] + site.cell[1]) * sites.bounds.end[2] +
           site.cell[2];
  }

  template <class T>
  VICINO_INLINE T* first_channel_of(const Site& site) const {
    return static_cast<T*>(grid) + site.cloud * cloud_stride + site.cell[0] * cell_strides[0] +
           site.cell[1] * cell_strides[1] + site.cell[2] * cell_strides[2];
  }

  // Cells are numbered through the batch, as `owners` are.
  VICINO_INLINE Site site_at(i64 cell) const {
    Site site{};
    VICINO_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      site.cell[axis] = static_cast<int>(cell % sites.bounds.end[axis]);
      cell /= sites.bounds.end[axis];
    }
    site.cloud = static_cast<int>(cell);
    return site;
  }

  // For a grid with gaps, which cannot be cleared as bytes. Channels are numbered fastest.
  template <class T>
  VICINO_INLINE void clear(i64 element) const {
    first_channel_of<T>(site_at(element / channels))[element % channels * channel_stride] = T{};
  }

  // The first step, for every row.
  VICINO_INLINE void claim(const Site& site, int row) const {
    if (u32* owner = owner_of(site)) lower_word(owner, row);
  }

  VICINO_INLINE bool owns(const Site& site, int row) const {
    const u32* owner = owner_of(site);
    return owner != nullptr && *owner == static_cast<u32>(row);
  }

  // The second, for every `step`th channel of every row.
  template <class T>
  VICINO_INLINE void write(int row, int first_channel, int step) const {
    const Site site = sites.raw(row);
    const bool is_first = owns(site, row);
    if (first_channel == 0 && written != nullptr) written[row] = is_first ? 1 : 0;
    if (!is_first) return;
    T* __restrict__ to = first_channel_of<T>(site);
    const T* __restrict__ from = &features.at<T>(row, 0);
    for (int channel = first_channel; channel < channels; channel += step)
      to[channel * channel_stride] = from[channel * features.column_stride];
  }

  // On a GPU, a row has 2^this threads.
  VICINO_INLINE int lane_bits() const {
    int bits = 0;
    while (bits < 5 && 1 << bits < channels) ++bits;
    return bits;
  }
};

}  // namespace vicino::kernels
