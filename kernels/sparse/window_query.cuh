// window_query. A warp takes one query, and reads 32 cells of its window at a time.
#pragma once

#include "ptx/launch.cuh"
#include "ptx/warp.cuh"
#include "sparse/window_query.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void query_windows(const WindowQueryParams& params) {
  const int query = blockIdx.x * (threads / 32) + warp_id();
  follow_previous_kernel(params);
  if (query >= params.sites.count) return;
  const Site centre = params.sites.raw(query);
  int* out = params.out + i64{query} * params.most;
  int found = 0;
  for (int first = 0; first < params.taps() && found < params.most; first += 32) {
    const int tap = first + lane_id();
    const int line = tap / params.side(2);
    const int row = tap < params.taps() ? params.entry(centre, line / params.side(1),
                                                       line % params.side(1), tap % params.side(2))
                                        : -1;
    if (row >= params.point_count) params.reporter.report(BadValue::index, row);
    const bool is_near = params.is_near(query, row);
    const u32 hits = ballot(is_near);
    if (const int slot = found + count_bits(hits & lanes_below()); is_near && slot < params.most)
      out[slot] = row;
    found += count_bits(hits);
  }
  for (int slot = found + lane_id(); slot < params.most; slot += 32) out[slot] = -1;
}

}  // namespace vicino::kernels
