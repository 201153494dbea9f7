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

// With channels first, a row's elements would each land in a sector of their own. So in place of
// clearing and writing, a thread takes a cell, and writes its row's values or zeros.
template <Type type>
VICINO_DEVICE void gather_cells(const DenseParams& params) {
  using T = Stored<type>;
  const int first = blockIdx.y * gathered_channels;
  const int count = min(params.channels - first, gathered_channels);
  for_each_index(params.clouds * params.cells, [&](i64 cell) {
    const u32 row = params.owners[cell];
    T values[gathered_channels]{};
    if (row != ~0U) {
      VICINO_UNROLL
      for (int i = 0; i < gathered_channels; ++i) {
        if (i < count) values[i] = params.features.at<T>(row, first + i);
      }
    }
    T* to = params.first_channel_of<T>(params.site_at(cell)) + first * params.channel_stride;
    VICINO_UNROLL
    for (int i = 0; i < gathered_channels; ++i) {
      if (i < count) to[i * params.channel_stride] = values[i];
    }
  });
  if (first > 0 || params.written == nullptr) return;
  for_each_index(params.sites.count,
                 [&](i64 row) { params.written[row] = params.owns(params.sites.raw(row), row); });
}

template <Type type>
VICINO_DEVICE void clear_cells(const DenseParams& params) {
  for_each_index(params.clouds * params.cells * params.channels,
                 [&](i64 i) { params.clear<Stored<type>>(i); });
}

}  // namespace vicino::kernels
