// member_pool, with a thread for each element of the result. It needs no atomic operation.
#pragma once

#include "balls/reducer.cuh"
#include "ptx/launch.cuh"
#include "sparse/members.hpp"

namespace vicino::kernels {

// Calls `visit(row, value)` for one channel of a list's rows.
template <class Feature, class Visit>
VICINO_DEVICE void for_each_member(const MemberPoolParams& params, int list, int channel,
                                   Visit visit) {
  constexpr int in_flight = 4;
  for (int first = 0; first < params.length; first += in_flight) {
    int rows[in_flight];
    Feature values[in_flight];
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i)
      rows[i] = first + i < params.length ? params.members.at<int>(list, first + i) : -1;
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      if (static_cast<u32>(rows[i]) < params.rows)
        values[i] = params.features.at<Feature>(rows[i], channel);
    }
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      if (rows[i] < 0 && !params.has_gaps) return;
      if (rows[i] >= params.rows) {
        params.reporter.report(BadValue::index, rows[i]);
      } else if (rows[i] >= 0) {
        visit(rows[i], widen(values[i]));
      }
    }
  }
}

template <MemberPoolConfig config>
VICINO_DEVICE void pool_members(const MemberPoolParams& params) {
  using Feature = Stored<config.type>;
  using Value = Widened<Feature>;
  using Reduce = Reducer<config.reduction, Value>;
  for_each_index(i64{params.lists} * params.channels, [&](i64 i) {
    const auto list = static_cast<int>(i / params.channels);
    const auto channel = static_cast<int>(i - i64{list} * params.channels);
    Value result = Reduce::identity();
    int count = 0;
    for_each_member<Feature>(params, list, channel, [&](int, Value value) {
      result = Reduce::combine(result, value);
      ++count;
    });
    result = Reduce::finish(result, count);
    static_cast<Feature*>(params.values)[i] =
        result != result ? not_a_number<Feature>() : narrow<Feature>(result);
    if (channel == 0 && params.counts != nullptr) params.counts[list] = count;
    if (params.winners == nullptr) return;
    u32 winner = ~0U;
    for_each_member<Feature>(params, list, channel, [&](int row, Value value) {
      if (value != value || value == result) winner = min(winner, static_cast<u32>(row));
    });
    params.winners[i] = static_cast<int>(winner);
  });
}

}  // namespace vicino::kernels
