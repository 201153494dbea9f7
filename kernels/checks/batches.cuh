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
#pragma unroll 1
  for (int number = 0; number < checks.count; ++number) {
    const BatchChecks::Table& table = checks.tables[number];
#pragma unroll 1
    for (i64 i = first + threadIdx.x; i < table.batch.table_size();
         i += i64{gridDim.x} * blockDim.x) {
      if (!is_right_entry(table.batch, static_cast<int>(i)))
        checks.reporter.report(table.argument, i);
    }
  }
  __syncwarp();
}

}  // namespace vicino::kernels
