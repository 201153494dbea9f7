// The first step of merge_sites. The others are those of voxelize.
#pragma once

#include "sparse/bad_site.cuh"
#include "sparse/distinct.cuh"
#include "sparse/merge.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void insert_coarse_cells(const Distinct<CoarseCells>& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  if (row >= job.source.rows()) return;
  job.site_of_row[row] = -1;
  if (job.source.sites.checked(row).exists()) {
    job.insert(job.source, row, job.source.raw(row));
  } else {
    report_unless_padding(job.reporter, job.source.sites.raw(row), row);
  }
}

}  // namespace vicino::kernels
