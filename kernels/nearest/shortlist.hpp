// What both back ends' shortlists share. See docs/internals/nearest.md.
#pragma once

#include "nearest/tree_params.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

inline constexpr int shortlist_warps = 4;
inline constexpr int shortlist_queries = 8;  // a warp
inline constexpr int most_shortlisted = 28;  // the greatest k on a GPU, whose lists have 32 places

struct ShortlistConfig {
  CoordinateTypes coordinates;
  Multiplier multiplier;
  VICINO_FIELDS(ShortlistConfig, coordinates, multiplier)

  // Of the tiles. They are dynamic, since those of float64 and the lists exceed the static 48 KiB.
  VICINO_INLINE constexpr int shared_bytes() const {
    return (coordinates.scalar() == Type::float64 ? 34 : 20) << 10;
  }
};

// Few queries cannot fill the GPU. Their points are then split among gridDim.y blocks, whose lists
// a second kernel merges.
struct ShortlistParams {
  NearestParams search;
  int splits;
  Neighbour<float>* lists;  // [query][split][32]
};

VICINO_INLINE constexpr int shortlist_length(int k) { return k + k / 8 + 4; }

// A squared length, less more than all roundings can add to |p|^2 + |q|^2 - 2 p.q. In units of
// 2^-24 (|p|^2 + |q|^2), that sum is off by at most 2 (axes + 3), the measured distance by
// 2 (axes + 2), and the centring by 4. Three rough TF32 products can add 90 to the first.
template <class T>
VICINO_INLINE float shortened(T square, int axes) {
  constexpr T underflow = 1e-30F;
  return static_cast<float>(square * (1 - static_cast<T>(4 * axes + 112) * 0x1p-24F) - underflow);
}

}  // namespace vicino::kernels
