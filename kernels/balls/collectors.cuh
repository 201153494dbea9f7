// A collector is what a warp does with the points of one ball. The scan and the grid call:
//
//   source(tensors, cloud)                once a query; the result is passed to `add`
//   begin(tensors, query_row, first_row)  with the first row of the points' cloud
//   add(tensors, source, indices, size)   for each list of hits; count() is the total so far
//   store(tensors, query_row)
//
// The warps that share a heavy query each end with `merge_into(partials)` instead, between one
// `open(partials)` and one `store(partials, tensors, query_row)`. Partials are in shared memory.
#pragma once

#include "balls/index_list.cuh"
#include "balls/pool_gradient.cuh"
#include "balls/winner_pool.cuh"

namespace vicino::kernels {

template <CollectorConfig config>
using Collector =
    typename Nth<static_cast<int>(config.what), RowPool<config.rows>, WinnerPool<config.rows>,
                 ShareSender<config>, ShareFetcher<config.rows>, IndexList>::type;

}  // namespace vicino::kernels
