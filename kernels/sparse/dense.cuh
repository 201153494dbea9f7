// The two steps of dense_params.hpp, with a thread for each row and then for each element.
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
  for_each_index(i64{params.sites.count} * params.channels, [&](i64 i) {
    const auto row = static_cast<int>(i / params.channels);
    const auto channel = static_cast<int>(i - i64{row} * params.channels);
    params.write<Stored<type>>(row, channel, channel + 1);
  });
}

}  // namespace vicino::kernels
