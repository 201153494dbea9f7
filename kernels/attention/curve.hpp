// The keys by which curve_order sorts sites, and the parameters of its kernels.
#pragma once

#include "checks/reporter.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

inline constexpr int curve_bits = 16;  // of a cell's coordinate, and of a cloud

struct CurveKind {
  bool hilbert;
  bool transposed;
  bool lexical;  // no curve, but by i, then j, then k

  // Padding, whose cloud is -1, is on it too.
  VICINO_INLINE static bool holds(const Site& site) {
    const u32 bits = site.cloud | (site.cloud + 1U) | site.cell[0] | site.cell[1] | site.cell[2];
    return site.cloud == -1 || bits >> curve_bits == 0;
  }

  // 0 for padding.
  VICINO_INLINE static int largest_cell(const Site& site) {
    const int across = site.cell[0] > site.cell[1] ? site.cell[0] : site.cell[1];
    return site.exists() && holds(site) ? (across > site.cell[2] ? across : site.cell[2]) : 0;
  }

  // Bit i goes to bit 3 i.
  VICINO_INLINE static u64 spread(u64 bits) {
    bits = (bits | bits << 16) & 0x0000ff0000ffULL;
    bits = (bits | bits << 8) & 0x00f00f00f00fULL;
    bits = (bits | bits << 4) & 0x0c30c30c30c3ULL;
    return (bits | bits << 2) & 0x249249249249ULL;
  }

  // The cloud, and then the distance along the curve. The Hilbert curve fills the cube whose side
  // is the least power of two above `largest` + 1, as in Pointcept. Its steps are those of
  // Skilling, "Programming the Hilbert curve" (2004).
  VICINO_INLINE u64 key(const Site& site, int largest) const {
    if (!site.exists() || !holds(site)) return ~u64{0};
    u32 cell[3] = {static_cast<u32>(transposed ? site.cell[1] : site.cell[0]),
                   static_cast<u32>(transposed ? site.cell[0] : site.cell[1]),
                   static_cast<u32>(site.cell[2])};
    if (lexical)
      return ((u64(site.cloud) << curve_bits | cell[0]) << curve_bits | cell[1]) << curve_bits |
             cell[2];
    u32 top = 1;
    while (hilbert && 2 * top <= largest + 1U) top *= 2;
    for (u32 bit = top; bit > 1; bit /= 2) {
      VICINO_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        // A set bit reflects the first axis below it, and a clear one exchanges the two axes there.
        const u32 reflected = (cell[axis] & bit) != 0 ? bit - 1 : 0;
        const u32 exchanged = (cell[0] ^ cell[axis]) & (bit - 1 - reflected);
        cell[0] ^= reflected | exchanged;
        cell[axis] ^= exchanged;
      }
    }
    u64 code = spread(cell[0]) << 2 | spread(cell[1]) << 1 | spread(cell[2]);
    VICINO_UNROLL
    for (int shift = 1; shift < 64; shift *= 2)
      code ^= hilbert ? code >> shift : 0;  // undoes the Gray code
    return u64(site.cloud) << 3 * curve_bits | code;
  }
};

// A merge sort. Blocks first sort tiles in shared memory, and each pass then merges several runs.
inline constexpr int curve_tile = 1024;
inline constexpr int curve_threads = curve_tile / 2;
inline constexpr int curve_fan_in = 4;

struct SortedRuns {
  u64* keys;  // null in the last pass
  int* rows;
};

struct CurveParams {
  SiteRows sites;
  CurveKind curve;
  int* largest;    // cell, for each block that looks for it
  int shares;      // those blocks, at most curve_threads
  i64 run_length;  // in `from`
  SortedRuns from, to;
  Reporter reporter;
};

}  // namespace vicino::kernels
