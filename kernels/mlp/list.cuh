// The list of rows. One launch finds which slots of each granule exist, and the next lists them, in
// the granules' order, so that the list is the same in every run.
#pragma once

#include "mlp/params.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Eight slots of one group or, if groups have one slot, eight groups.
struct Granule {
  VICINO_DEVICE Granule(const Groups& groups, u32 number)
      : each(ceil_div(groups.cap, granule_rows)), single_(groups.cap == 1) {
    first_query_ = single_ ? number * granule_rows : number / each;
    in_group = single_ ? 0 : number - first_query_ * each;
    const int count =
        single_ ? groups.all_queries() - first_query_ : groups.cap - in_group * granule_rows;
    // With the kind of group settled first, the eight loads are under way together.
    const auto find = [&](Grouping grouping, bool wide) {
      Groups known = groups;
      known.grouping = grouping;
      known.wide_indices = known.wide_xyz = wide;
      VICINO_UNROLL
      for (int i = 0; i < granule_rows; ++i) {
        const int last = min(i, count - 1);
        const int point = known.member(first_query_, in_group * granule_rows + last);
        points[i] = i < count ? point : -1;
      }
    };
    if (single_) {
      VICINO_UNROLL
      for (int i = 0; i < granule_rows; ++i)
        points[i] = i < count ? groups.member(query(i), 0) : -1;
    } else if (groups.grouping == Grouping::listed) {
      groups.wide_indices ? find(Grouping::listed, true) : find(Grouping::listed, false);
    } else {
      groups.wide_xyz ? find(Grouping::clouds, true) : find(Grouping::clouds, false);
    }
  }

  VICINO_DEVICE int query(int i) const { return first_query_ + (single_ ? i : 0); }

  VICINO_DEVICE int members() const {
    int count = 0;
    VICINO_UNROLL
    for (const int point : points) count += point >= 0;
    return count;
  }

  int each;      // granules in a group
  int in_group;  // its place among those
  int points[granule_rows];

 private:
  bool single_;
  int first_query_;
};

// Each listing block has a run of all the granules, in turns of one for each thread.
struct GranuleRun {
  VICINO_DEVICE explicit GranuleRun(const MlpParams& params) {
    const auto all = static_cast<int>(RowList::most_granules(params.groups));
    const int each = round_up(ceil_div(all, params.jobs.listing), mlp_threads);
    begin = min(all, static_cast<int>(blockIdx.x) * each);
    end = min(all, begin + each);
  }

  int begin, end;
};

// Of a granule that lacks a member. Its indices were just read, so they come from the cache.
VICINO_DEVICE void check_indices(const MlpParams& params, int number, const Granule& granule) {
  const Groups& groups = params.groups;
  if (groups.grouping != Grouping::listed) return;
  const int first = groups.cap == 1 ? 0 : granule.in_group * granule_rows;
  const int count =
      groups.cap == 1 ? groups.all_queries() - number * granule_rows : groups.cap - first;
  i64 bad = -1;
  VICINO_UNROLL
  for (int i = 0; i < granule_rows; ++i) {
    const i64 index = groups.index(granule.query(0), first + min(i, count - 1));
    if (index < -1 || index >= groups.points) bad = index;
  }
  params.reporter.check_index(bad, groups.points);
}

VICINO_DEVICE void count_granules(const MlpParams& params) {
  __shared__ int scratch[mlp_threads / 32];
  const GranuleRun run(params);
  int count = 0;
  for (int number = run.begin + threadIdx.x; number < run.end; number += mlp_threads) {
    const Granule granule(params.groups, number);
    const int members = granule.members();
    if (params.list.copies != nullptr) params.list.members[number] = static_cast<i8>(members);
    count += members > 0 ? 1 : 0;
    if (members < granule_rows && !params.backward) check_indices(params, number, granule);
  }
  count = block_sum(count, scratch).total;
  if (threadIdx.x == 0) params.list.counts[blockIdx.x] = count;
}

// Of the granule's first member, as `Groups::copies` counts them.
VICINO_DEVICE int first_copies(const MlpParams& params, const Granule& granule, int number) {
  if (params.groups.grouping != Grouping::listed || params.groups.cap == 1) return 1;
  const i8* members = params.list.members + number - granule.in_group;
  for (int earlier = granule.in_group - 1; earlier >= 0; --earlier) {
    if (members[earlier] > 0) return 1;
  }
  int count = params.groups.cap + 1;
#pragma unroll 4
  for (int i = granule.in_group; i < granule.each; ++i) count -= members[i];
  return count;
}

template <MlpKind kind>
VICINO_DEVICE void mlp_list(const MlpParams& params) {
  const RowList& list = params.list;
  __shared__ int scratch[mlp_threads / 32];
  const GranuleRun run(params);
  follow_previous_kernel();
  int listed = 0;
#pragma unroll 4
  for (u32 block = threadIdx.x; block < blockIdx.x; block += mlp_threads)
    listed += list.counts[block];
  listed = block_sum(listed, scratch).total;

  for (int start = run.begin; start < run.end; start += mlp_threads) {
    const int number = start + threadIdx.x;
    const Granule granule(params.groups, min(number, run.end - 1));
    int first = -1, first_point = -1;  // of those that exist
    VICINO_UNROLL
    for (int i = granule_rows - 1; i >= 0; --i) {
      if (granule.points[i] >= 0) first = i, first_point = granule.points[i];
    }
    const bool exists = number < run.end && first >= 0;
    __syncthreads();
    const BlockSum counted = block_sum(exists ? 1 : 0, scratch);
    const int at = listed + counted.before;
    listed += counted.total;
    if (!exists) continue;

    const int of_first = list.copies == nullptr ? 0 : first_copies(params, granule, number);
    Pack<int, granule_rows> points, queries;
    Pack<float, granule_rows> copies;
    VICINO_UNROLL
    for (int i = 0; i < granule_rows; ++i) {
      const bool is_listed = granule.points[i] >= 0;
      points.at[i] = is_listed ? granule.points[i] : first_point;
      queries.at[i] = granule.query(is_listed ? i : first);
      copies.at[i] = i == first ? of_first : (is_listed ? 1 : 0);
    }
    reinterpret_cast<decltype(points)*>(list.points)[at] = points;
    reinterpret_cast<decltype(queries)*>(list.queries)[at] = queries;
    if (list.copies != nullptr) reinterpret_cast<decltype(copies)*>(list.copies)[at] = copies;
  }
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *list.size = listed * granule_rows;
}

}  // namespace vicino::kernels
