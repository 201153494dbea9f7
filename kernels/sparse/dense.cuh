// The steps of dense_params.hpp.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/dense_params.hpp"

namespace vicino::kernels {

template <Type>
VICINO_DEVICE void claim_cells(const DenseParams& params) {
  for_each_index(params.sites.count, [&](i64 row) {
    const Site site = params.sites.raw(row);
    params.claim(site, static_cast<int>(row));
    if (const BadValue fault = params.fault_of(site); fault != BadValue::none)
      params.reporter.report(fault, row);
  });
}

template <Type type>
VICINO_DEVICE void write_cells(const DenseParams& params) {
  const int bits = params.lane_bits();
  for_each_index(i64{params.sites.count} << bits, [&](i64 i) {
    params.write<Stored<type>>(i >> bits, i & ((1 << bits) - 1), 1 << bits);
  });
}

template <Type type>
VICINO_DEVICE void clear_cells(const DenseParams& params) {
  for_each_index(params.clouds * params.cells * params.channels,
                 [&](i64 i) { params.clear<Stored<type>>(i); });
}

}  // namespace vicino::kernels
