// group and interpolate's weighted sums, and their gradients. A few threads share an output row.
#pragma once

#include "gather/gather_params.hpp"
#include "gather/scatter.cuh"

namespace vicino::kernels {

// This thread's part of one output row.
template <GatherConfig config>
struct GatherItem {
  using Feature = Stored<config.type>;
  using Value = Widened<Feature>;
  using Vector = Pack<Feature, config.vector>;
  static constexpr bool weighted = config.weighting != Weighting::none;

  const GatherLaunch& launch;
  i64 thread = i64{blockIdx.x} * gather_threads + threadIdx.x;
  i64 row = thread >> launch.lane_bits;
  i64 query_row = weighted ? row : row / launch.gather.width;

  VICINO_DEVICE bool exists() const { return query_row < launch.gather.queries.rows; }
  VICINO_DEVICE Members members() const { return {launch.gather, static_cast<int>(query_row)}; }
  VICINO_DEVICE int slot() const { return static_cast<int>(row - query_row * launch.gather.width); }

  // The row's first thread reports for all. It does so last, so that no load waits behind it.
  VICINO_DEVICE void check_indices(const Members& members) const {
    if ((threadIdx.x & ((1 << launch.lane_bits) - 1)) != 0 ||
        !members.query_cloud.holds(members.query_row))
      return;
    const int first = weighted ? 0 : slot();
    for (int k = first; k < (weighted ? launch.gather.width : first + 1); ++k) {
      launch.reporter.check_index(
          launch.gather.raw_index(members.query_cloud, members.query_row, k), members.cloud.size);
    }
  }

  // Calls `visit(channel, vector)` for each of its vectors in the row.
  template <class Visit>
  VICINO_DEVICE void for_each_vector(Visit visit) const {
    const int channels = launch.gather.channels;
    Feature* start = static_cast<Feature*>(launch.gather.rows) + row * channels;
    const int lanes = 1 << launch.lane_bits;
    for (int channel = (threadIdx.x & (lanes - 1)) * config.vector; channel < channels;
         channel += lanes * config.vector) {
      visit(channel, *reinterpret_cast<Vector*>(start + channel));
    }
  }
};

template <GatherConfig config>
VICINO_DEVICE void gather_rows(const GatherLaunch& launch) {
  using Item = GatherItem<config>;
  using Vector = typename Item::Vector;
  using Value = typename Item::Value;
  follow_previous_kernel();
  const Item item{launch};
  if (!item.exists()) return;
  const Members members = item.members();
  const Rows& features = launch.gather.features;
  const auto* start = features.start_of<typename Item::Feature>(members.cloud);
  const auto load = [&](int index, int channel) {
    return *reinterpret_cast<const Vector*>(start + index * features.row_stride +
                                            channel * features.column_stride);
  };

  if constexpr (!Item::weighted) {
    const int index = members.index(item.slot());
    Vector missing;
    VICINO_UNROLL
    for (int w = 0; w < config.vector; ++w)
      missing.at[w] = launch.gather.missing<typename Item::Feature>();
    item.for_each_vector(
        [&](int channel, Vector& out) { out = index < 0 ? missing : load(index, channel); });
    if (index < 0) item.check_indices(members);
  } else {
    item.for_each_vector([&](int channel, Vector& out) {
      Value sums[config.vector] = {};
      members.for_each_weighted<Stored<config.weight_type>>(
          config.weighting, [&](int index, auto weight) {
            const Vector row = load(index, channel);
            VICINO_UNROLL
            for (int w = 0; w < config.vector; ++w) {
              sums[w] += static_cast<Value>(weight) * widen(row.at[w]);
            }
          });
      Vector result;
      VICINO_UNROLL
      for (int w = 0; w < config.vector; ++w)
        result.at[w] = narrow<typename Item::Feature>(sums[w]);
      out = result;
    });
    item.check_indices(members);
  }
}

template <GatherConfig config>
VICINO_DEVICE void spread_rows(const GatherLaunch& launch) {
  using Item = GatherItem<config>;
  using Value = typename Item::Value;
  follow_previous_kernel();
  const Item item{launch};
  if (!item.exists()) return;
  const Members members = item.members();
  const auto spread = [&](int index, auto weight) {
    const i64 start = i64{members.cloud.first_row + index} * launch.gather.channels;
    item.for_each_vector([&](int channel, typename Item::Vector gradient) {
      Value terms[config.vector];
      VICINO_UNROLL
      for (int w = 0; w < config.vector; ++w) {
        terms[w] = static_cast<Value>(weight) * widen(gradient.at[w]);
      }
      scatter<ScatterConfig{config.type, config.reproducible}>(launch.scatter, start + channel,
                                                               terms);
    });
  };

  if constexpr (Item::weighted) {
    members.for_each_weighted<Stored<config.weight_type>>(config.weighting, spread);
  } else if (const int index = members.index(item.slot()); index >= 0) {
    spread(index, 1);
  }
}

}  // namespace vicino::kernels
