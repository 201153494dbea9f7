// A map's tables on a GPU. Each row looks up all its own neighbours, so that tables are written
// once and in order, and need no clearing. blockIdx.y is the side.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "sparse/bad_site.cuh"
#include "sparse/met_taps.cuh"
#include "sparse/schedule.hpp"

namespace vicino::kernels {

template <MapConfig config>
VICINO_DEVICE void insert_sites(const MapParams& params) {
  const MapParams::Side& side = params.sides[blockIdx.y];
  const int row = blockIdx.x * site_threads + threadIdx.x;
  follow_previous_kernel();
  if (row >= side.rows.sites.count) return;
  const Site site = side.rows.sites.checked(row);
  side.checked[row] = bit_cast<Pack<int, 4>>(site);
  const int other = side.rows.insert(site, row);
  const auto number = [](int bad) { return config.submanifold || blockIdx.y == 1 ? bad : ~bad; };
  if (other >= 0 && !side.rows.may_repeat)
    params.reporter.report(BadValue::repeated_site, number(max(row, other)));
  if (!site.exists()) report_unless_padding(params.reporter, side.rows.sites.raw(row), number(row));
}

// The rows of the sites along a line from `first` on. Their slots are loaded together, and then
// their sites.
template <class Taps>
VICINO_DEVICE void find_along(const MapParams::Side& side, const Site& first, const Taps& taps,
                              int (&rows)[Taps::most]) {
  constexpr int count = Taps::most;
  const SiteTable& table = side.rows.table;
  const DenseSites sites{side.checked};
  const auto wanted = [&](int i) { return first.plus({0, {0, 0, i * Taps::step}}); };
  SiteTable::Probe probes[count];
  u32 held[count];
  VICINO_UNROLL
  for (int i = 0; i < count; ++i) {
    probes[i] = table.first_probe(wanted(i));
    held[i] = taps.has(i) ? table.slots[probes[i].slot] : SiteTable::vacant;
  }
  const auto is_stranger = [&](int i) {
    return (held[i] != SiteTable::vacant) & !table.may_be(held[i], probes[i].tag);
  };
  while (true) {
    bool any = false;
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) any |= is_stranger(i);
    if (!any) break;
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      probes[i].slot = table.after(probes[i].slot);
      if (is_stranger(i)) held[i] = table.slots[probes[i].slot];
    }
  }

  // Seldom, another site has the same tag.
  bool mistaken = false;
  VICINO_UNROLL
  for (int i = 0; i < count; ++i) {
    rows[i] = held[i] == SiteTable::vacant ? no_row : static_cast<int>(held[i] ^ probes[i].tag);
    mistaken |= (rows[i] >= 0) & !sites.raw(max(rows[i], 0)).equals(wanted(i));
  }
  if (!mistaken) return;
  VICINO_UNROLL
  for (int i = 0; i < count; ++i) {
    if (rows[i] >= 0) rows[i] = table.find(sites, wanted(i));
  }
}

// Writes one plane of a row's window, and returns its part of the row's shape.
template <MapConfig config, bool of_output>
VICINO_DEVICE u32 link_plane(const MapParams& params, int row, int a) {
  constexpr WindowSize size = config.size();
  const MapParams::Side& side = params.sides[of_output ? 0 : 1];
  const MapParams::Side& other = params.sides[of_output ? 1 : 0];
  const DenseSites sites{side.checked};
  const Site row_site = sites.raw(row);
  const int earlier = side.rows.earlier_row(sites, row_site, row);
  if (a == 0 && side.rows.may_repeat) side.rows.earlier[row] = earlier;
  const bool is_site = row_site.exists() & (side.rows.may_repeat | (earlier < 0));
  const MetTaps<config.a, of_output> planes(row_site.cell[0], params.padding[0]);
  const MetTaps<config.b, of_output> lines(row_site.cell[1], params.padding[1]);
  const MetTaps<config.c, of_output> taps(row_site.cell[2], params.padding[2]);
  const int missing = is_site ? no_row : padding_row;

  u32 shape = 0;
  int* to = &side.rows.pair(a * size.b * size.c, row);
  constexpr int unrolled = size.b * size.c <= 9 ? lines.most : 1;
#pragma unroll unrolled
  for (int i = 0; i < lines.most; ++i) {
    const Site first{row_site.cloud, {planes.at(a / planes.period), lines.at(i), taps.at(0)}};
    int found[taps.most];
    VICINO_UNROLL
    for (int& one : found) one = missing;
    if (is_site & planes.meets(a) & lines.has(i)) find_along(other, first, taps, found);
    if (config.submanifold && is_site && a == size.a / 2 && i == size.b / 2)
      found[size.c / 2 % taps.most] = row;
    VICINO_UNROLL
    for (int n = 0; n < lines.period * size.c; ++n) {
      const int b = i * lines.period + n / size.c, c = n % size.c;
      if (b >= size.b) break;
      const int neighbour = lines.meets(b) & taps.meets(c) ? found[c / taps.period] : missing;
      *to = neighbour;
      to += side.rows.sites.count;
      if (neighbour >= 0) shape |= 1U << constant<size>().cell_of(b * size.c + c);
    }
  }
  return is_site ? shape << constant<size>().cell_of(a * size.b * size.c) : padding_shape;
}

// A warp takes one plane of 32 rows. It also counts the rows of each bin.
template <MapConfig config>
VICINO_DEVICE void link_sites(const MapParams& params) {
  constexpr int rows = config.linked_rows();
  __shared__ u32 shapes[config.a.taps][rows];
  const MapParams::Side& side = params.sides[blockIdx.y];
  if (blockIdx.x * rows >= side.rows.sites.count) return;
  const int plane = warp_id() / (rows / 32);
  const int number = threadIdx.x % rows;
  const int row = blockIdx.x * rows + number;
  const bool exists = row < side.rows.sites.count;
  follow_previous_kernel();
  u32 shape = 0;
  if (exists && (config.submanifold || blockIdx.y == 0)) {
    shape = link_plane<config, true>(params, row, plane);
  } else if constexpr (!config.submanifold) {
    if (exists) shape = link_plane<config, false>(params, row, plane);
  }
  shapes[plane][number] = shape;
  __syncthreads();
  if (plane > 0) return;
  VICINO_UNROLL
  for (int other = 1; other < config.a.taps; ++other) shape |= shapes[other][number];
  const u32 alike = lanes_with(exists ? bin_of(shape) : -1);
  if (!exists) return;
  side.shapes[row] = shape;
  int* counts = side.bins + (1 + blockIdx.x % bin_copies) * schedule_bins;
  if ((alike & lanes_below()) == 0) atomicAdd(counts + bin_of(shape), __popc(alike));
}

}  // namespace vicino::kernels
