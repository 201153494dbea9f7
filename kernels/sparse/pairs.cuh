// The steps of pairs.hpp, with a thread for each row.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/pairs.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void insert_sites(const MapPairs& job) {
  follow_previous_kernel();
  job.insert(blockIdx.x * threads + threadIdx.x);
}

template <int threads>
VICINO_DEVICE void link_sites(const MapPairs& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  const Site own = job.start(row);
  if (!own.exists()) return;
  job.window.for_each(own, [&](int tap, const Site& site) {
    if (tap >= job.searched_taps()) return;
    if (const int output = job.outputs.table.find(job.outputs.sites, site); output >= 0)
      job.join(tap, row, output);
  });
}

}  // namespace vicino::kernels
