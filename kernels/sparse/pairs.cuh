// The steps of pairs.hpp, with a thread for each row, or for each row and line of its window.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/pairs.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void insert_sites(const MapPairs& job) {
  follow_previous_kernel();
  (blockIdx.y == 0 ? job.outputs : job.inputs).insert(blockIdx.x * threads + threadIdx.x);
}

inline constexpr int lookups_in_flight = 3;

// Joins a row to its next few neighbours along a line. Their slots are loaded together, and then
// their sites. Only a collision needs more.
VICINO_DEVICE void link_along(const MapPairs& job, int row, const Divided& own,
                              const SiteWindow::Line& from) {
  const SiteWindow& window = job.window;
  const SiteTable& table = job.outputs.table;
  struct Lookup {
    int tap;
    Site wanted;
    u32 tag;
    u32 held;
    Site found;
  } lookups[lookups_in_flight];
  VICINO_UNROLL
  for (int i = 0; i < lookups_in_flight; ++i) {
    Lookup& lookup = lookups[i];
    const int c = from.c + i * window.period[2];
    lookup.tap = window.tap_at(from.a, from.b, c);
    lookup.wanted = window.site_at(own, from.a, from.b, min(c, window.size[2] - 1));
    const auto [slot, tag] = table.first_probe(lookup.wanted);
    lookup.tag = tag;
    lookup.held = c < window.size[2] && lookup.tap < job.searched_taps() ? table.slots[slot]
                                                                         : SiteTable::vacant;
  }
  VICINO_UNROLL
  for (int i = 0; i < lookups_in_flight; ++i) {
    Lookup& lookup = lookups[i];
    lookup.found = Site::padding();
    if (table.may_be(lookup.held, lookup.tag))
      lookup.found = job.outputs.sites.raw(lookup.held ^ lookup.tag);
  }
  VICINO_UNROLL
  for (int i = 0; i < lookups_in_flight; ++i) {
    const auto& [tap, wanted, tag, held, found] = lookups[i];
    if (held == SiteTable::vacant) continue;
    const int output =
        found.equals(wanted) ? static_cast<int>(held ^ tag) : table.find(job.outputs.sites, wanted);
    if (output >= 0) job.join(tap, row, output);
  }
}

// blockIdx.z and blockIdx.y choose the line. One more blockIdx.z starts the rows.
template <int threads>
VICINO_DEVICE void link_sites(const MapPairs& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  if (blockIdx.z == gridDim.z - 1) {
    if (blockIdx.y == 0) job.start(row);
    return;
  }
  const SiteWindow& window = job.window;
  if ((blockIdx.z * window.size[1] + blockIdx.y) * window.size[2] >= job.searched_taps()) return;
  const MapSide& inputs = job.inputs;
  const Site own = row < inputs.sites.count ? inputs.sites.checked(row) : Site::padding();
  if (!own.exists() || !inputs.is_first(own, row)) return;
  const Divided parts = window.divide(own);
  const auto [a, b, first] = window.line(parts, blockIdx.z, blockIdx.y);
  for (int c = first; c < window.size[2]; c += lookups_in_flight * window.period[2])
    link_along(job, row, parts, {a, b, c});
}

}  // namespace vicino::kernels
