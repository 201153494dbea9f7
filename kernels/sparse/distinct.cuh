// The steps of distinct.hpp, with a thread for each item. For windows, see candidates.cuh.
#pragma once

#include "index/grid_sum.cuh"
#include "ptx/launch.cuh"
#include "sparse/distinct.hpp"

namespace vicino::kernels {

template <auto, class Source>
VICINO_DEVICE void count_firsts(const Distinct<Source>& job) {
  __shared__ int scratch[2][count_threads / 32];
  follow_previous_kernel();
  const int word = blockIdx.x * count_threads + threadIdx.x;
  const BlockSum in_block =
      block_sum(word < job.words ? count_bits(job.firsts[word]) : 0, scratch[0]);
  const int earlier = sum_of_earlier_blocks(in_block.total, job.totals, scratch[1]);
  if (word < job.words) job.before[word] = earlier + in_block.before;
  if (word == job.words - 1) *job.needed = earlier + in_block.total;
}

template <class Source, class Cells>
VICINO_DEVICE void write_sites(const Distinct<Source>& job, const Cells& cells, int thread) {
  if (thread / 4 < job.words) job.write(cells, thread / 4, 0xffU << thread % 4 * 8);
  if (job.padded && thread >= *job.needed && thread < job.capacity)
    job.sites[thread] = Site::padding();
}

template <int threads>
VICINO_DEVICE void insert_cells(const Distinct<PointCells>& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * threads + threadIdx.x;
  if (row >= job.source.rows()) return;
  job.site_of_row[row] = -1;
  const Site site = job.source.raw(row);
  if (!site.exists()) return;
  if (job.source.bounds.holds(site)) {
    job.insert(job.source, row, site);
  } else if (!job.source.bounds.is_a_shape()) {
    job.reporter.report(BadValue::far_point, row);
  }
}

template <int threads, class Source>
VICINO_DEVICE void write_cells(const Distinct<Source>& job) {
  follow_previous_kernel();
  const int i = blockIdx.x * threads + threadIdx.x;
  write_sites(job, job.source, i);
  if (i < job.source.rows()) job.assign(i);
}

}  // namespace vicino::kernels
