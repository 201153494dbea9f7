// A collector is what a warp does with the points of one ball. The scan and the grid call:
//
//   source(job, cloud)                  once a query; the result is passed to `add`
//   begin(job, query_row, first_row)    with the first row of the points' cloud
//   add(job, source, indices, size)     for each list of hits; count() is the total so far
//   store(job, query_row)
//
// The warps that share a heavy query each end with `bring_to(meeting)` instead, between one
// `open(meeting)` and one `store(meeting, job, query_row)`. A Meeting lives in shared memory.
#pragma once

#include "points/index_list.cuh"
#include "points/pool_gradient.cuh"
#include "points/winner_pool.cuh"

namespace vicino::kernels {

template <CollectorConfig config>
using Collector =
    typename Nth<static_cast<int>(config.what), RowPool<config.rows>, WinnerPool<config.rows>,
                 ShareSender<config>, ShareFetcher<config.rows>, IndexList>::type;

}  // namespace vicino::kernels
