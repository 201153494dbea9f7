// The steps of distinct.hpp, with a thread for each item.
#pragma once

#include "index/grid_sum.cuh"
#include "ptx/launch.cuh"
#include "sparse/distinct.hpp"

namespace vicino::kernels {

template <SiteSource, class Source>
VICINO_DEVICE void insert_candidates(const Distinct<Source>& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * site_threads + threadIdx.x;
  if (row >= job.source.rows()) return;
  const auto insert = [&](u32 number, const Site& site) { job.insert(number, site); };
  if constexpr (Source::kind == SiteSource::points) {
    job.site_of_row[row] = -1;
    job.source.for_each(row, insert);
  } else {
    job.source.for_each_in_line(row, blockIdx.z, blockIdx.y, insert);
  }
}

template <SiteSource, class Source>
VICINO_DEVICE void count_firsts(const Distinct<Source>& job) {
  __shared__ int scratch[2][count_threads / 32];
  follow_previous_kernel();
  const int word = blockIdx.x * count_threads + threadIdx.x;
  const BlockSum own = block_sum(word < job.words ? count_bits(job.firsts[word]) : 0, scratch[0]);
  const int earlier = sum_of_earlier_blocks(own.total, job.totals, scratch[1]);
  if (word < job.words) job.before[word] = earlier + own.before;
  if (word == job.words - 1) *job.needed = earlier + own.total;
}

template <SiteSource, class Source>
VICINO_DEVICE void write_sites(const Distinct<Source>& job) {
  follow_previous_kernel();
  const int i = blockIdx.x * site_threads + threadIdx.x;
  if (i / 4 < job.words) job.write(i / 4, 0xffU << i % 4 * 8);
  if (Source::kind == SiteSource::points && i < job.source.rows()) job.assign(i);
  if (job.padded && i >= *job.needed && i < job.capacity) job.sites[i] = Site::padding();
}

}  // namespace vicino::kernels
