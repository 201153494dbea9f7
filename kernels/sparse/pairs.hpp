// Which rows each tap joins. Both back ends `insert` all rows. The CPU then `start`s each, looks up
// the outputs that could read it, and `join`s those that exist. For a card, see pairs.cuh.
#pragma once

#include "sparse/site_window.hpp"

namespace vicino::kernels {

inline constexpr int no_row = -1;       // at a tap with no neighbour
inline constexpr int padding_row = -2;  // at every tap of a row that is no site

// The input or the output sites of a map.
struct MapSide {
  SiteRows sites;
  SiteTable table;
  int* pairs;  // [tap][row]: the other side's row; `join` needs them to start as `no_row`
  u32* distinct = nullptr;  // it starts as `vacant`, and becomes 0 if a site comes twice

  VICINO_INLINE int& pair(int tap, int row) const { return pairs[i64{tap} * sites.count + row]; }

  VICINO_INLINE void insert(int row) const {
    if (row >= sites.count) return;
    const Site site = sites.checked(row);
    if (site.exists() && table.insert(sites, site, row).before != SiteTable::vacant)
      lower_word(distinct, 0);
  }

  // Whether no earlier row has this one's site.
  VICINO_INLINE bool is_first(const Site& site, int row) const {
    return *distinct != 0 || table.find(sites, site) == row;
  }

  // A row that is out of bounds, or repeats an earlier one, is marked as padding too.
  VICINO_INLINE Site site_or_mark(int row, int taps) const {
    if (row >= sites.count) return Site::padding();
    const Site site = sites.checked(row);
    if (site.exists() && is_first(site, row)) return site;
    for (int tap = 0; tap < taps; ++tap) pair(tap, row) = padding_row;
    return Site::padding();
  }
};

struct MapPairs {
  MapSide inputs;
  MapSide outputs;
  SiteWindow window;
  bool submanifold;  // the sides are one, and the inputs' pairs are those of the mirrored taps

  VICINO_INLINE int rows() const {
    return inputs.sites.count > outputs.sites.count ? inputs.sites.count : outputs.sites.count;
  }

  VICINO_INLINE void insert(int row) const {
    outputs.insert(row);
    if (!submanifold) inputs.insert(row);
  }

  // In a submanifold map, each pair is found from one of its ends.
  VICINO_INLINE int searched_taps() const { return window.taps() / (submanifold ? 2 : 1); }

  // Returns the input's site.
  VICINO_INLINE Site start(int row) const {
    const int taps = window.taps();
    if (!submanifold) outputs.site_or_mark(row, taps);
    const Site site = inputs.site_or_mark(row, taps);
    if (submanifold && site.exists()) outputs.pair(taps / 2, row) = row;
    return site;
  }

  VICINO_INLINE void join(int tap, int input, int output) const {
    outputs.pair(tap, output) = input;
    inputs.pair(submanifold ? window.taps() - 1 - tap : tap, input) = output;
  }
};

}  // namespace vicino::kernels
