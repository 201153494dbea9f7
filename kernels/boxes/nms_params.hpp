// Greedy non-maximum suppression, as every back end sees it. A box's rank is its place in the
// order of falling scores.
#pragma once

#include "boxes/overlap.hpp"
#include "sparse/integers.hpp"

namespace vicino::kernels {

inline constexpr int rank_threads = 256;
inline constexpr int first_run = 1024;  // keys that the sort's first pass ranks among themselves
inline constexpr int merged_runs = 16;  // by each further pass
inline constexpr int settle_warps = 4;
inline constexpr int branch_size = 1024;  // 32 leaves of 32 discs
inline constexpr int list_threads = 1024;

// An axis-aligned rectangle around discs. One with a NaN meets nothing.
struct alignas(16) Rectangle {
  float low_x, low_y, high_x, high_y;

  VICINO_INLINE static Rectangle of(const Disc& disc) {
    return {disc.x - disc.radius, disc.y - disc.radius, disc.x + disc.radius, disc.y + disc.radius};
  }

  VICINO_INLINE bool meets(const Rectangle& other) const {
    return (low_x <= other.high_x) & (other.low_x <= high_x) & (low_y <= other.high_y) &
           (other.low_y <= high_y);
  }
};

// The Morton code of the floats' own bits, so it needs neither a bounding box nor a unit of length.
// Only speed depends on it.
VICINO_INLINE u64 morton_key(const Disc& disc) {
  const auto spread = [](float coordinate) {
    u64 bits = bit_cast<u32>(coordinate);
    bits = (bits | bits << 16) & 0x0000ffff0000ffff;
    bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
    bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
    bits = (bits | bits << 2) & 0x3333333333333333;
    return (bits | bits << 1) & 0x5555555555555555;
  };
  return (spread(disc.x) << 1 | spread(disc.y)) >> 1;
}

struct NmsProblem {
  static constexpr u64 dropped = ~u64{1};  // above every score's key

  CuboidRows boxes;
  Strided scores;
  Type score_type;
  Integers classes;
  int count;
  double threshold;  // exact in the type of the overlaps
  double min_score;  // exact in the scores' type

  // Keys rise as scores fall.
  VICINO_INLINE u64 key_of(int row) const {
    const double score = CuboidRows::number<double>(scores, score_type, row, 0) + 0.0;  // not -0
    if (!(score >= min_score)) return dropped;
    const auto bits = bit_cast<u64>(score);
    return score < 0 ? bits : bits ^ magnitude_mask<double>;
  }

  VICINO_INLINE Disc disc_of(int row) const {
    const Cuboid<double> box = boxes.at<double>(row);
    return box.disc(box.has_area(), row);
  }

  template <class T>
  VICINO_INLINE bool conflict(const Cuboid<T>& one, const Cuboid<T>& other) const {
    return Overlap{.bev = true, .shared = false}.of(one, other) > static_cast<T>(threshold);
  }
};

struct alignas(16) Keyed {
  u64 key;
  int item;
};

// 32 discs, or 32 such leaves.
struct DiscGroup {
  Rectangle extent;
  int best;  // the lowest rank in it
};

struct NmsConfig {
  Type boxes;
  bool with_tree;
  VICINO_FIELDS(NmsConfig, boxes, with_tree)
};

struct NmsParams {
  enum State { undecided, kept, suppressed };

  // One pass of a sort. It reads sorted runs of keys, and writes longer ones or else the result.
  struct Pass {
    bool by_position;  // it sorts ranks by Morton code, and otherwise rows by score
    int run;
    const Keyed* from;
    Keyed* to;
  };

  NmsProblem problem;
  Pass pass;
  Disc* ranked;  // their tags are rows
  int* states;   // by rank
  Disc* placed;  // in Morton order; their tags are ranks
  DiscGroup* leaves;
  DiscGroup* branches;
  int* totals;  // a word for each block that lists
  int* needed;
  int* rows;
  int capacity;  // no_index if `rows` has exactly `needed`
};

}  // namespace vicino::kernels
