// Which rows each tap joins, as both back ends see it. For a GPU, see pairs.cuh.
#pragma once

#include "sparse/site_window.hpp"

namespace vicino::kernels {

inline constexpr int no_row = -1;       // at a tap with no neighbour
inline constexpr int padding_row = -2;  // at every tap of a row that is no site

// The input or the output sites of a map.
struct MapSide {
  SiteRows sites;
  SiteTable table;
  int* pairs;               // [tap][row]: the other side's row
  u32* distinct = nullptr;  // it starts as `vacant`, and becomes 0 if a site comes twice

  bool may_repeat = false;
  int* earlier = nullptr;  // then, for each row: see SitePairs

  VICINO_INLINE int& pair(int tap, int row) const { return pairs[i64{tap} * sites.count + row]; }

  // Returns another row that has the same site, if one was there before, and otherwise -1.
  VICINO_INLINE int insert(const Site& site, int row) const {
    const u32 other = site.exists() ? table.insert(sites, site, row).before : SiteTable::vacant;
    if (other != SiteTable::vacant) lower_word(distinct, 0);
    return static_cast<int>(other);
  }

  // The first row that has this one's site, if that is another row, and otherwise -1.
  template <class Source>
  VICINO_INLINE int earlier_row(const Source& source, const Site& site, int row) const {
    const int first = *distinct != 0 || !site.exists() ? row : table.find(source, site);
    return first == row ? -1 : first;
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
};

}  // namespace vicino::kernels
