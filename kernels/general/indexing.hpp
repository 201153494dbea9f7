// Reading and writing x at tensors of indices, as every back end sees it.
#pragma once

#include "checks/reporter.hpp"
#include "general/codes.hpp"
#include "general/walk.hpp"

namespace vicino::kernels {

VICINO_ENUM(PutKind, replace, sum, max, min);

inline constexpr int most_indexing_threads = 512;
inline constexpr int max_indices = 6;

// A position is an element of the indices' shape, and a slot one of the indexed axes of x. Both are
// numbered in row-major order. The tracks of x and of the slot lack what the indices add.
struct IndexTrack {
  static constexpr int other = 0;  // the output of Take, or the values of Put
  static constexpr int x = 1, position = 2, slot = 3, first_index = 4;
  static constexpr int count = first_index + max_indices;
};

struct IndexTensors {
  struct One {
    const void* data;
    bool is_wide;
    int size, stride, slot_stride;  // of its axis of x
  };

  int count;
  bool wraps;
  One all[max_indices];

  struct Place {
    int offset, slot;
    bool is_valid;
    i64 bad_index;
  };

  // `offset(track)` is that of one element. `used` is `count`, as a constant where that is known.
  template <class Offset>
  VICINO_INLINE Place find(int used, Offset offset) const {
    Place place{static_cast<int>(offset(IndexTrack::x)), static_cast<int>(offset(IndexTrack::slot)),
                true, 0};
    for (int i = 0; i < used; ++i) {
      const One& one = all[i];
      const auto at = offset(IndexTrack::first_index + i);
      const i64 raw = one.is_wide ? static_cast<const i64*>(one.data)[at]
                                  : static_cast<const int*>(one.data)[at];
      const i64 index = wraps && raw < 0 ? raw + one.size : raw;
      if (index < 0 || index >= one.size) return {0, 0, false, raw};
      place.offset += static_cast<int>(index) * one.stride;
      place.slot += static_cast<int>(index) * one.slot_stride;
    }
    return place;
  }
};

// Copies depend only on the size of what a thread moves, so for them `type` stands for that.
struct IndexingConfig {
  Type type;
  int width;  // adjacent elements of a thread
  int indices;
  PutKind kind;
  VICINO_FIELDS(IndexingConfig, type, width, indices, kind)
};

struct IndexingParams {
  void* x;
  void* other;
  int* winners;  // the last position that names each slot
  u32 count;
  Reporter reporter;
  IndexTensors indices;
  Walk<IndexTrack::count> walk;
};

}  // namespace vicino::kernels
