// How a kernel reports a value that the CPU would have refused. It stays in bounds, and writes a
// report to mapped host memory, which the host reads at its next call. A valid call writes nothing.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Each names an argument and what is wrong with it. The report's number is an entry of a table, the
// value of an index, or a row.
enum class BadValue {
  none,
  point_lengths,
  query_lengths,
  point_offsets,
  query_offsets,
  index,
  voxel,
  negative_cloud,
  outside_site,
  repeated_site,
  axis_index,
  run_offsets,
  order,
  off_curve,
  far_point
};

// One word, so that a plain store writes it whole: it needs no atomic operation across the bus.
struct Report {
  static constexpr i64 largest = (i64{1} << 47) - 1;

  u64 word;

  VICINO_INLINE static Report of(BadValue what, int operation, i64 number) {
    return {static_cast<u64>(clamp(number, -largest, largest)) << 16 |
            static_cast<u64>(operation) << 8 | static_cast<u64>(what)};
  }

  VICINO_INLINE BadValue what() const { return static_cast<BadValue>(word & 0xff); }
  VICINO_INLINE int operation() const { return static_cast<int>(word >> 8 & 0xff); }
  VICINO_INLINE i64 number() const { return static_cast<i64>(word) >> 16; }
};

struct Reporter {
  // Word 0 reports lengths and offsets, and word 1 all other values. The host prefers word 0,
  // since bad offsets can make valid indices look wrong in the same kernel.
  static constexpr int word_count = 2;

  u64* words = nullptr;
  int operation = 0;

  // An earlier operator's report is kept. If several threads report at once, any one may win.
  VICINO_INLINE void report(BadValue what, i64 number) const {
    volatile u64* flags = words;
    const int slot = what <= BadValue::query_offsets ? 0 : 1;
    if (flags[slot] != 0) return;
    const Report other{flags[1 - slot]};
    if (other.word == 0 || other.operation() == operation)
      flags[slot] = Report::of(what, operation, number).word;
  }

  // An index is one of `count` rows, or -1 for none.
  VICINO_INLINE void check_index(i64 index, int count) const {
    if (index < -1 || index >= count) report(BadValue::index, index);
  }
};

}  // namespace vicino::kernels
