// Point Transformer V3's patches, as the runs that attention reads.
#pragma once

#include "sparse/integers.hpp"

namespace vicino::kernels {

// A cloud's last patch is its last `length` rows, and so overlaps the one before. A cloud of fewer
// rows than a patch is one short patch.
struct CloudPatches {
  int start;  // in the order
  int rows;
  int length;  // of each patch; at least 1

  VICINO_INLINE int runs() const { return ceil_div(rows, length); }
  VICINO_INLINE int places() const { return runs() * length; }
};

struct Patches {
  Integers bounds;  // of the clouds, in `order`
  Integers order;   // has each row once
  int clouds;
  int rows;
  int size;
  bool shrinks;  // to the smallest cloud that has any rows
  int most_runs;

  // As in AttentionParams. The runs after the last patch are empty.
  int* offsets = nullptr;
  int* rows_of_places = nullptr;
  int* first_places = nullptr;  // may be null

  VICINO_INLINE int start(int cloud) const {
    return static_cast<int>(clamp<i64>(bounds[cloud], 0, rows));
  }

  // The patches' size is the least of these. If the bounds decrease it is 0, and nothing is cut, so
  // no bounds can lead outside the tables.
  VICINO_INLINE int size_allowed_by(int cloud) const {
    const int count = start(cloud + 1) - start(cloud);
    if (count < 0) return 0;
    return shrinks && count > 0 && count < size ? count : size;
  }

  VICINO_INLINE CloudPatches of(int cloud, int allowed) const {
    if (cloud >= clouds || allowed == 0) return {0, 0, 1};
    const int count = start(cloud + 1) - start(cloud);
    return {start(cloud), count, clamp(count, 1, allowed)};
  }

  // Fills in place `i` of a cloud whose tables start at `first_place` and `first_run`.
  VICINO_INLINE void write(const CloudPatches& cloud, int first_place, int first_run, int i) const {
    const int before_last = cloud.places() - cloud.length;
    const int position = i < before_last ? i : i - (cloud.places() - cloud.rows);
    const i64 entry = order[cloud.start + position];
    const bool is_row = entry >= 0 && entry < rows;
    rows_of_places[first_place + i] = is_row ? static_cast<int>(entry) : -1;
    if (i % cloud.length == 0) offsets[first_run + i / cloud.length] = first_place + i;
    if (is_row && first_places != nullptr && (i < before_last || position >= before_last))
      first_places[entry] = first_place + i;
  }
};

}  // namespace vicino::kernels
