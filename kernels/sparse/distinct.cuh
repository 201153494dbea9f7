// The steps of distinct.hpp, with a thread for each item.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/distinct.hpp"
#include "tile/scan.cuh"

namespace vicino::kernels {

template <SiteSource, class Source>
VICINO_DEVICE void insert_candidates(const Distinct<Source>& job) {
  follow_previous_kernel();
  const int row = blockIdx.x * site_threads + threadIdx.x;
  if (row >= job.source.rows()) return;
  if (Source::kind == SiteSource::points) job.site_of_row[row] = -1;
  job.source.for_each(row, [&](u32 number, const Site& site) { job.insert(number, site); });
}

// One block, in which each warp takes a stretch of the words.
template <SiteSource, class Source>
VICINO_DEVICE void count_firsts(const Distinct<Source>& job) {
  constexpr int warps = count_threads / 32;
  __shared__ int scratch[warps];
  follow_previous_kernel();
  const int stretch = round_up(ceil_div(job.words, warps), 32);
  const int first = warp_id() * stretch + lane_id();
  const auto bits_in = [&](int word) {
    return word < job.words ? count_bits(job.firsts[word]) : 0;
  };
  int own = 0;
  for (int i = 0; i < stretch; i += 32) own += bits_in(first + i);
  const BlockSum all = block_sum(own, scratch);
  int earlier = from_lane(all.before, 0);
  for (int i = 0; i < stretch; i += 32) {
    const int bits = bits_in(first + i);
    const int running = warp_running_sum(bits);
    if (first + i < job.words) job.before[first + i] = earlier + running - bits;
    earlier += from_lane(running, 31);
  }
  if (threadIdx.x == 0) *job.needed = all.total;
}

template <SiteSource, class Source>
VICINO_DEVICE void write_sites(const Distinct<Source>& job) {
  follow_previous_kernel();
  const int i = blockIdx.x * site_threads + threadIdx.x;
  if (i < job.words) job.write(i);
  if (Source::kind == SiteSource::points && i < job.source.rows()) job.assign(i);
  if (job.padded && i >= *job.needed && i < job.capacity) job.sites[i] = Site::padding();
}

}  // namespace vicino::kernels
