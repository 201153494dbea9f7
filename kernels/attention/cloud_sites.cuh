#pragma once

#include "attention/cloud_sites.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <int>
VICINO_DEVICE void cloud_sites(const CloudSitesParams& params) {
  for_each_index(max(params.rows, params.clouds + 1), [&](int i) {
    if (i <= params.clouds && !params.has_right_offset(i))
      params.reporter.report(BadValue::point_offsets, i);
    if (i < params.rows) params.sites[i] = params.site(i);
  });
}

}  // namespace vicino::kernels
