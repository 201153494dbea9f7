// Sites from the cells of a packed batch.
#pragma once

#include "checks/reporter.hpp"
#include "sparse/integers.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

struct CloudSitesParams {
  Integers cells[3];
  Integers offsets;
  int clouds;
  int rows;
  const int* true_rows;  // if not null, any further ones are padding
  Site* sites = nullptr;
  Reporter reporter{};

  VICINO_INLINE int count() const { return true_rows != nullptr ? *true_rows : rows; }

  VICINO_INLINE bool has_right_offset(int i) const {
    return (i == 0 ? offsets[0] == 0 : offsets[i] >= offsets[i - 1]) && offsets[i] <= count() &&
           (i < clouds || offsets[i] == count());
  }

  VICINO_INLINE Site site(int row) const {
    if (row >= count()) return Site::padding();
    int cloud = 0;  // the last that starts at or before the row
    for (int end = clouds; end - cloud > 1;) {
      const int middle = cloud + (end - cloud) / 2;
      (offsets[middle] <= row ? cloud : end) = middle;
    }
    const auto cell = [&](int axis) {
      return static_cast<int>(clamp<i64>(cells[axis][row], -cell_limit, cell_limit));
    };
    return {cloud, {cell(0), cell(1), cell(2)}};
  }
};

}  // namespace vicino::kernels
