// Copies a batch's lengths or offsets, as int32.
#pragma once

#include "index/sort_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void copy_table(const TableCopy& params) {
  follow_previous_kernel();
  const int i = blockIdx.x * threads + threadIdx.x;
  if (i < params.batch.table_size()) params.entries[i] = params.batch.entry(i);
}

}  // namespace vicino::kernels
