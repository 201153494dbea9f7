// Finds the sites at points, as both back ends do it: the sites go into a hash table, and each
// point looks up its own cell, or the eight whose centres surround it.
#pragma once

#include "sparse/distinct.hpp"
#include "sparse/integers.hpp"

namespace vicino::kernels {

struct LookupParams {
  // The cell at a point's lowest corner, and on each axis the weight of the next cell.
  struct Place {
    Site first;
    double share[3];
  };

  SiteRows sites;
  SiteTable table;
  PointCells points;
  Integers clouds;  // each point's, in place of the batch's
  int corners;      // 1 or 8; the bits of a corner's number are its steps along i, j and k
  int* rows;
  void* weights;  // with 8 corners: float64 for such points, and otherwise float32
  Reporter reporter;

  // Returns whether the row is a site.
  VICINO_INLINE bool insert(int row) const {
    const Site site = sites.checked(row);
    if (site.exists()) table.insert(sites, site, row);
    return site.exists();
  }

  VICINO_INLINE Place place_of(int point) const {
    Place place{};
    place.first = points.locate(point, place.share);
    if (!place.first.exists() || !points.bounds.holds(place.first)) return {Site::padding(), {}};
    if (clouds.data != nullptr) {
      const i64 cloud = clouds[point];
      place.first.cloud = cloud < 0 || cloud > no_index ? -1 : static_cast<int>(cloud);
    }
    if (corners == 1) return place;
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const bool below_centre = place.share[axis] < 0.5;
      place.first.cell[axis] -= below_centre;
      place.share[axis] += below_centre ? 0.5 : -0.5;
    }
    return place;
  }

  VICINO_INLINE void write(const Place& place, int point, int corner) const {
    const Site step{0, {corner >> 2, corner >> 1 & 1, corner & 1}};
    const i64 at = i64{point} * corners + corner;
    const int row = place.first.exists() ? table.find(sites, place.first.plus(step)) : -1;
    rows[at] = row;
    if (corners == 1) return;
    double weight = row >= 0 ? 1 : 0;
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis)
      weight *= step.cell[axis] == 1 ? place.share[axis] : 1 - place.share[axis];
    if (points.type == Type::float64) {
      static_cast<double*>(weights)[at] = weight;
    } else {
      static_cast<float*>(weights)[at] = static_cast<float>(weight);
    }
  }
};

}  // namespace vicino::kernels
