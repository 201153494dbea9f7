// Finishes the sums of a sparse convolution, and writes them to their rows.
#pragma once

#include "ptx/convert.hpp"
#include "sparse/conv_params.hpp"

namespace vicino::kernels {

// For `count` adjacent filters of any row. The residual's rows are whole chunks.
template <SparseLayer layer, int count>
class RowEpilogue {
  using T = Stored<layer.type>;
  static constexpr bool whole = layer.filters % count == 0;
  static constexpr int residual_stride = layer.chunks_of(layer.filters) * (chunk_bytes / sizeof(T));

 public:
  VICINO_DEVICE RowEpilogue(const ScheduledConvParams& params, int first)
      : params_(params), first_(first) {
    if constexpr (whole) {
      if (exists(0)) terms_.load_run(params.bias, first);
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (exists(i)) terms_.load(i, params.bias, first + i);
      }
    }
  }

  // `entry` is the order's, or no_entry.
  VICINO_DEVICE void store(int entry, const Pack<float, count>& sums) const {
    const bool padding = entry < 0;
    const u32 row = padding ? ~entry : entry;
    if (row >= params_.schedule.rows || !exists(0)) return;
    const T* addends =
        static_cast<const T*>(params_.residual) + i64{row} * residual_stride + first_;
    T* out = static_cast<T*>(params_.out) + i64{row} * layer.filters + first_;
    const auto finish = [&](int i, T residual) {
      return padding ? 0 : terms_.finished(i, sums.at[i], residual);
    };
    if constexpr (whole) {
      Pack<T, count> residual{};
      if constexpr (layer.finish.residual)
        residual = *reinterpret_cast<const Pack<T, count>*>(addends);
      Pack<Pack<T, 2>, count / 2> pairs;
      VICINO_UNROLL
      for (int i = 0; i < count; i += 2) {
        pairs.at[i / 2] =
            narrow_pair<T>(finish(i, residual.at[i]), finish(i + 1, residual.at[i + 1]));
      }
      *reinterpret_cast<decltype(pairs)*>(out) = pairs;
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        if (exists(i)) out[i] = narrow<T>(finish(i, layer.finish.residual ? addends[i] : T{}));
      }
    }
  }

 private:
  VICINO_DEVICE bool exists(int i) const { return first_ + (whole ? 0 : i) < layer.filters; }

  const ScheduledConvParams& params_;
  int first_;
  FilterTerms<layer.finish, T, count> terms_;
};

inline constexpr int no_entry = 0x7fffffff;

VICINO_DEVICE int entry_at(const Schedule& schedule, int position) {
  return position < schedule.rows ? schedule.order()[position] : no_entry;
}

}  // namespace vicino::kernels
