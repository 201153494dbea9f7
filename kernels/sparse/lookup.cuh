// The steps of lookup.hpp: a thread for each site, and then one for each corner of each point.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/bad_site.cuh"
#include "sparse/lookup.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void insert_voxels(const LookupParams& params) {
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  if (row < params.sites.count && !params.insert(row))
    report_unless_padding(params.reporter, params.sites.raw(row), row);
}

template <int threads>
VICINO_DEVICE void find_voxels(const LookupParams& params) {
  follow_previous_kernel();
  const int point = blockIdx.x * (threads / params.corners) + threadIdx.x / params.corners;
  if (point < params.points.rows())
    params.write(params.place_of(point), point, threadIdx.x % params.corners);
}

}  // namespace vicino::kernels
