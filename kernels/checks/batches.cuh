// The threads of a grid's first blocks share the entries of the tables.
#pragma once

#include "checks/batches.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

VICINO_DEVICE bool is_right_entry(const Batch& batch, int i) {
  const i64 entry = batch.raw_entry(i);
  if (!batch.packed) return entry >= 0 && entry <= batch.capacity;
  if (i == 0) return entry == 0;
  return entry >= batch.raw_entry(i - 1) && (i < batch.clouds || entry == batch.rows);
}

VICINO_DEVICE void check_batches(const BatchChecks& checks) {
  const u32 first = blockIdx.x * blockDim.x;
  if (checks.count == 0 || blockIdx.y > 0 || first > checks.tables[0].batch.clouds) return;
  follow_previous_kernel();
  // All lanes take every turn, and report afterwards. Otherwise the compiler no longer takes warps
  // for converged, and the kernel's own code is up to a quarter slower.
#pragma unroll 1
  for (int number = 0; number < checks.count; ++number) {
    const BatchChecks::Table& table = checks.tables[number];
    const int size = table.batch.table_size();
    int wrong = -1;
#pragma unroll 1
    for (i64 start = first; start < size; start += i64{gridDim.x} * blockDim.x) {
      const auto i = static_cast<int>(min(start + threadIdx.x, i64{size - 1}));
      wrong = wrong < 0 && !is_right_entry(table.batch, i) ? i : wrong;
    }
    if (wrong >= 0) checks.reporter.report(table.argument, wrong);
    __syncwarp();
  }
}

}  // namespace vicino::kernels
