// With few channels, a transformer's linear layers and norms are bound by memory. So a warp keeps
// 32 whole rows in registers through all the layers between two kernels that mix rows.
//
// The weights are small enough to stay in the L1 cache, and each lane loads its own fragments of
// them, so there is no shared memory and no barrier. A product does not depend on the order of its
// terms, and B's rows may come in any order. Both are chosen so that of each 32 columns, lane
// 4 g + t has the eight from 8 t on, in rows g, g + 8, g + 16 and g + 24: in A, in the accumulators
// and along B's rows. Every access is then 16 bytes, and rounded accumulators are the next A.
#pragma once

#include "attention/narrow_block.hpp"
#include "ptx/launch.cuh"
#include "ptx/mma.cuh"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <NarrowBlockConfig config>
class WarpRows {
  static constexpr int lane_rows = config.warp_rows / 8;
  static constexpr int panels = config.channels / config.panel;
  using Layer = NarrowBlockParams::Layer;
  using Chunk = Pack<u32, 4>;

  // A lane's part of one panel.
  struct Wide {
    float at[lane_rows][8];
  };
  struct Narrow {
    Chunk at[lane_rows];
  };

 public:
  VICINO_DEVICE explicit WarpRows(const NarrowBlockParams& params)
      : params_(params),
        first_row_((blockIdx.x * (config.threads / 32) + threadIdx.x / 32) * config.warp_rows) {}

  VICINO_DEVICE bool exist() const { return first_row_ < params_.rows; }

  // sums = residual + norm(x), and wide_rows = linear(norm(sums)).
  VICINO_DEVICE void before_attention() {
    for_each_panel([&](int p) {
      sums_[p] = {};
      add(sums_[p], load_rows(params_.x, p));
    });
    normalize(params_.branch, sums_);
    for_each_panel([&](int p) {
      add(sums_[p], load_rows(params_.residual, p));
      store(params_.sums, config.channels, p, narrowed(sums_[p]));
    });
    normalize_into_inputs();
    for (int p = 0; p < params_.filters / config.panel; ++p)
      store(params_.wide_rows, params_.filters, p, narrowed(linear(params_.wide, p)));
  }

  // sums = residual + linear(x), and then sums += mlp(norm(sums)).
  VICINO_DEVICE void after_attention() {
    for_each_panel([&](int p) { inputs_[p] = load_rows(params_.x, p); });
    for_each_panel([&](int p) {
      sums_[p] = linear(params_.branch, p);
      add(sums_[p], load_rows(params_.residual, p));
    });
    normalize_into_inputs();
    for_each_panel([&](int p) { add(sums_[p], repeated(params_.back.bias, p)); });
    for (int hidden = 0; hidden < params_.filters / config.panel; ++hidden) {
      Wide values = linear(params_.wide, hidden);
      for_each_value([&](int r, int i) {
        values.at[r][i] = activate_for<config.hidden, Float16>(values.at[r][i]);
      });
      const Narrow activated = narrowed(values);
      for_each_panel(
          [&](int p) { add_product(sums_[p], activated, params_.back.weight, p, hidden); });
    }
    for_each_panel([&](int p) { store(params_.sums, config.channels, p, narrowed(sums_[p])); });
  }

 private:
  template <class Visit>
  VICINO_DEVICE static void for_each_panel(Visit visit) {
    VICINO_UNROLL
    for (int p = 0; p < panels; ++p) visit(p);
  }

  template <class Visit>
  VICINO_DEVICE static void for_each_value(Visit visit) {
    VICINO_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      VICINO_UNROLL
      for (int i = 0; i < 8; ++i) visit(r, i);
    }
  }

  VICINO_DEVICE int row(int r) const { return first_row_ + 8 * r + lane_id() / 4; }
  VICINO_DEVICE static int column(int panel) { return panel * config.panel + lane_id() % 4 * 8; }

  VICINO_DEVICE static Chunk load(const Strided& from, int row, int panel) {
    if constexpr (config.aligned) {
      const auto* start = static_cast<const Float16*>(from.data) + row * from.row_stride;
      return *reinterpret_cast<const Chunk*>(start + column(panel));
    } else {
      Pack<Float16, 8> values;
      VICINO_UNROLL
      for (int i = 0; i < 8; ++i) values.at[i] = from.at<Float16>(row, column(panel) + i);
      return bit_cast<Chunk>(values);
    }
  }

  // Lanes past the last row repeat it.
  VICINO_DEVICE Narrow load_rows(const Strided& from, int panel) const {
    Narrow values;
    VICINO_UNROLL
    for (int r = 0; r < lane_rows; ++r)
      values.at[r] = load(from, min(row(r), params_.rows - 1), panel);
    return values;
  }

  // A vector in every row. `absent` has two float16.
  VICINO_DEVICE static Narrow repeated(const Strided& vector, int panel, u32 absent = 0) {
    const Chunk chunk =
        vector.data != nullptr ? load(vector, 0, panel) : Chunk{{absent, absent, absent, absent}};
    return {{chunk, chunk, chunk, chunk}};
  }

  VICINO_DEVICE void store(Float16* to, i64 pitch, int panel, const Narrow& values) const {
    VICINO_UNROLL
    for (int r = 0; r < lane_rows; ++r) {
      if (row(r) < params_.rows)
        *reinterpret_cast<Chunk*>(to + row(r) * pitch + column(panel)) = values.at[r];
    }
  }

  VICINO_DEVICE static float element(const Narrow& values, int r, int i) {
    return widen(bit_cast<Pack<Float16, 2>>(values.at[r].at[i / 2]).at[i % 2]);
  }

  VICINO_DEVICE static void add(Wide& sums, const Narrow& terms) {
    for_each_value([&](int r, int i) { sums.at[r][i] += element(terms, r, i); });
  }

  VICINO_DEVICE static Narrow narrowed(const Wide& values) {
    Narrow result;
    for_each_value([&](int r, int i) {
      if (i % 2 == 0) {
        result.at[r].at[i / 2] =
            bit_cast<u32>(narrow_pair<Float16>(values.at[r][i], values.at[r][i + 1]));
      }
    });
    return result;
  }

  // Of one panel of channels, with one panel of filters. Column n of fragment f is filter
  // 8 (n / 2) + 2 f + n % 2, so that a lane's pairs of the four fragments are adjacent.
  VICINO_DEVICE static void add_product(Wide& sums, const Narrow& a, const Strided& weight,
                                        int filters, int channels) {
    const int n = lane_id() / 4;
    VICINO_UNROLL
    for (int f = 0; f < 4; ++f) {
      const Chunk b = load(weight, filters * config.panel + n / 2 * 8 + 2 * f + n % 2, channels);
      VICINO_UNROLL
      for (int r = 0; r < lane_rows; r += 2) {
        float (&upper)[8] = sums.at[r], (&lower)[8] = sums.at[r + 1];
        float fragment[4] = {upper[2 * f], upper[2 * f + 1], lower[2 * f], lower[2 * f + 1]};
        VICINO_UNROLL
        for (int k = 0; k < 4; k += 2) {
          const u32 words[4] = {a.at[r].at[k], a.at[r + 1].at[k], a.at[r].at[k + 1],
                                a.at[r + 1].at[k + 1]};
          mma<Float16>(fragment, words, b.at[k], b.at[k + 1]);
        }
        upper[2 * f] = fragment[0], upper[2 * f + 1] = fragment[1];
        lower[2 * f] = fragment[2], lower[2 * f + 1] = fragment[3];
      }
    }
  }

  // One panel of its results on `inputs_`.
  VICINO_DEVICE Wide linear(const Layer& layer, int filters) const {
    const Narrow bias = repeated(layer.bias, filters);
    Wide sums;
    for_each_value([&](int r, int i) { sums.at[r][i] = element(bias, r, i); });
    for_each_panel([&](int p) { add_product(sums, inputs_[p], layer.weight, filters, p); });
    return sums;
  }

  // Over each row, of `term(panel, r, i)`.
  template <class Term>
  VICINO_DEVICE static void find_means(float (&means)[lane_rows], Term term) {
    for_each_panel(
        [&](int p) { for_each_value([&](int r, int i) { means[r] += term(p, r, i); }); });
    VICINO_UNROLL
    for (float& mean : means) {
      mean += from_partner(mean, 1);
      mean = (mean + from_partner(mean, 2)) * (1.0F / config.channels);
    }
  }

  VICINO_DEVICE static void normalize(const Layer& norm, Wide (&values)[panels]) {
    constexpr u32 ones = 0x3c003c00;
    float means[lane_rows] = {}, scales[lane_rows] = {};
    find_means(means, [&](int p, int r, int i) { return values[p].at[r][i]; });
    const auto centred = [&](int p, int r, int i) { return values[p].at[r][i] - means[r]; };
    find_means(scales, [&](int p, int r, int i) { return centred(p, r, i) * centred(p, r, i); });
    VICINO_UNROLL
    for (float& scale : scales) scale = rsqrtf(scale + norm.epsilon);
    for_each_panel([&](int p) {
      const Narrow weight = repeated(norm.weight, p, ones), bias = repeated(norm.bias, p);
      for_each_value([&](int r, int i) {
        values[p].at[r][i] =
            fmaf(centred(p, r, i) * scales[r], element(weight, r, i), element(bias, r, i));
      });
    });
  }

  VICINO_DEVICE void normalize_into_inputs() {
    Wide values[panels];
    for_each_panel([&](int p) { values[p] = sums_[p]; });
    normalize(params_.norm, values);
    for_each_panel([&](int p) { inputs_[p] = narrowed(values[p]); });
  }

  const NarrowBlockParams& params_;
  int first_row_;
  Wide sums_[panels];
  Narrow inputs_[panels];
};

template <NarrowBlockConfig config>
VICINO_DEVICE void narrow_block(const NarrowBlockParams& params) {
  follow_previous_kernel();
  WarpRows<config> rows(params);
  if (!rows.exist()) return;
  if constexpr (config.has_mlp) {
    rows.after_attention();
  } else {
    rows.before_attention();
  }
}

}  // namespace vicino::kernels
