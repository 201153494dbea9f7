// Attention by an online softmax (Milakov and Gimelshein, 2018; Dao, FlashAttention-2, 2023).
//
// With narrow heads, the exponentials take longer than the products. So scores are first tried with
// the maxima as they are: any offset gives the same softmax, unless a weight overflows, and the
// rows' sums then show that. Only then are the true maxima found. With mma, a try is a whole stage
// of straight-line code. With wgmma it ends before a step's second product, since one warp cannot
// repeat its group's.
#pragma once

#include "attention/places.cuh"
#include "attention/stream.cuh"

namespace vicino::kernels {

// 2 to the power of 64 - 128 * depth, for a depth from 0 to 1, without the special function unit.
// It is within 8e-5 of its size. The polynomial is a minimax fit from -1/2 to 1/2.
VICINO_DEVICE float power_by_polynomial(float depth) {
  constexpr float rounder = 0x1.8p23F + 64;  // floats near it are whole numbers
  const float rounded = fmaf(depth, -128, rounder);
  const float rest = fmaf(depth, -128, rounder - rounded);
  const float power =
      fmaf(fmaf(fmaf(0.05517167F, rest, 0.24261112F), rest, 0.69326099F), rest, 0.99992807F);
  return bit_cast<float>(bit_cast<u32>(power) + (bit_cast<u32>(rounded) << 23));
}

// Scaled scores are in units of log 2, so that their exponentials are powers of two.
template <AttentionTiles config>
class Softmax {
  using Stream = RowStream<config>;
  static constexpr int rows = HeldRows<config>::count;
  static constexpr int columns = 2 * Scores<config>::across;

 public:
  VICINO_DEVICE Softmax(const AttentionParams& params, const Task& task)
      : params_(params), task_(task), queries_(Stream::held(0)), scale_(params.scale * log2_of_e) {}

  VICINO_DEVICE void add_step(typename Stream::Lines lines, int done, int left) {
    start_scores<config>(scores_, queries_, lines.rows(0));
    wait_for_multiplies<0>(scores_);
    start_adding<config>(results_, Rounded<Scores<config>>(weigh(done, left)), lines.columns(1));
    wait_for_multiplies<0>(results_);
  }

  // Adds a whole stage, unless a weight comes out too large for its type.
  VICINO_DEVICE bool try_stage(typename Stream::Lines lines, int done) {
    if (done == 0) {
      start_scores<config>(scores_, queries_, lines.rows(0));
      scale_and_mask(0, config.step);
      raise_maxima();
    }
    Results<config> tried = results_;
    float sums[rows / 2][4] = {};
    VICINO_UNROLL
    for (lines.first = 0; lines.first < config.stage_rows; lines.first += config.step) {
      float unused[rows];
      start_scores<config>(scores_, queries_, lines.rows(0));
      const Rounded<Scores<config>> weights(exponentials<config.polynomials>(scale_, unused));
      start_adding<config>(tried, weights, lines.columns(1));
      add_row_sums(sums, weights);
    }
    bool fits = true;
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) fits &= sums[i / 2][i % 2 * 2] < 0x1p40F;
    if (ballot(!fits) != 0) return false;
    results_ = tried;
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) totals_[i] = fmaf(sums[i / 2][i % 2 * 2], 0.25F, totals_[i]);
    return true;
  }

  VICINO_DEVICE void store(const HeldRows<config>& held) const {
    const Strided out = matrix_of<config>(params_, params_.out, task_.batch);
    float own_total = 0, own_maximum = 0;  // each of a row's four lanes takes one row's log_sum
    static_assert(rows <= 4);
    const int own = lane_id() % 4;
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      const float total = sum_among_four(totals_[i]);  // 0 if a mask hides every key
      if (held.is_first[i])
        store_row<config>(out, held.rows[i], results_, i, total == 0 ? 0 : reciprocal(total));
      own_total = own == i ? total : own_total;
      own_maximum = own == i ? maxima_.values[i] : own_maximum;
    }
    const int line = Scores<config>::row(own);
    if (config.grouping == Attending::dense || params_.log_sums == nullptr || own >= rows ||
        line >= task_.held.count)
      return;
    params_.log_sums[i64{task_.batch} * params_.runs.places + task_.held.first + line] =
        (own_maximum + logarithm_to_base_two(own_total)) * (1 / log2_of_e);
  }

 private:
  // Turns a step's scores into weights, and adds those to the totals.
  VICINO_DEVICE Scores<config> weigh(int done, int left) {
    float sums[rows];
    if (!config.masked && config.by_groups() && done > 0 && left >= config.step) {
      const Scores<config> weights = exponentials<config.polynomials>(scale_, sums);
      bool fits = true;
      VICINO_UNROLL
      for (const float sum : sums) fits &= sum < 65504;  // the largest float16
      if (ballot(!fits) == 0) {
        add_to_totals(sums);
        return weights;
      }
    }
    scale_and_mask(done, left);
    raise_maxima();
    const Scores<config> weights = exponentials<0>(1, sums);
    add_to_totals(sums);
    return weights;
  }

  // Of scale * score - maximum. `sums` gets this lane's part of each row's sum.
  template <int polynomials>
  VICINO_DEVICE Scores<config> exponentials(float scale, float (&sums)[rows]) const {
    Scores<config> weights = scores_;
    VICINO_UNROLL
    for (int n = 0; n < rows * columns; ++n) {
      const int i = n % rows, j = n / rows;
      const float maximum = maxima_.values[i];
      float& weight = weights.at(i, j);
      if (i % 2 == 0 && j % 2 * 2 + j / 2 % 2 < polynomials) {
        // A NaN becomes a depth of 0, and so an overflow.
        weight = power_by_polynomial(
            to_unit_range(fmaf(weight, scale / -128, fmaf(maximum, 1.0F / 128, 0.5F))));
      } else {
        weight = power_of_two(fmaf(weight, scale, -maximum));
      }
      sums[i] = j == 0 ? weight : sums[i] + weight;
    }
    return weights;
  }

  // By a product with ones, which gives all four lanes of a row its whole sum.
  VICINO_DEVICE static void add_row_sums(float (&sums)[rows / 2][4],
                                         const Rounded<Scores<config>>& weights) {
    using T = Stored<config.type>;
    constexpr u32 ones = same<T, Float16> ? 0x3c003c00 : 0x3f803f80;
    const typename Rounded<Scores<config>>::template InRegisters<config.result_tile()> a{weights,
                                                                                         0};
    VICINO_UNROLL
    for (int n = 0; n < rows / 2 * (config.step / 16); ++n) {
      u32 words[4];
      a.template load_fragment<Operand::a>(words, 0, n % (rows / 2) * 16, n / (rows / 2));
      mma<T>(sums[n % (rows / 2)], words, ones, ones);
    }
  }

  VICINO_DEVICE void add_to_totals(const float (&sums)[rows]) {
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) totals_[i] += sums[i];
  }

  // Only the first `left` columns exist.
  VICINO_DEVICE void scale_and_mask(int done, int left) {
    scores_.apply([&](int, int, float score) { return score * scale_; });
    if constexpr (config.masked) {
      using Mask = Stored<config.mask_type>;
      const Strided mask = matrix_of<config, Mask>(params_, params_.mask, task_.batch);
      const auto add_mask = [&](i64 column_stride) {
        VICINO_UNROLL
        for (int i = 0; i < rows; ++i) {
          const int row = task_.held.first + min(Scores<config>::row(i), task_.held.count - 1);
          const Mask* terms = &mask.at<Mask>(row, done + Scores<config>::column(0));
          VICINO_UNROLL
          for (int j = 0; j < columns; ++j) {
            const int further = j / 2 * 8 + j % 2;
            const Mask stored = further < left - Scores<config>::column(0)
                                    ? terms[further * column_stride]
                                    : Mask{};
            const float term = same<Mask, Float16> ? widen(stored) : tame_mask(widen(stored));
            scores_.at(i, j) = fmaf(term, log2_of_e, scores_.at(i, j));
          }
        }
      };
      mask.column_stride == 1 ? add_mask(1) : add_mask(mask.column_stride);
    }
    if (left < config.step)
      scores_.apply(
          [&](int, int column, float score) { return column < left ? score : -infinity<float>(); });
  }

  VICINO_DEVICE void raise_maxima() {
    const auto found = row_maxima(scores_);
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      const float raised = fmaxf(maxima_.values[i], found.values[i]);
      const float factor = power_of_two(maxima_.values[i] - raised);
      maxima_.values[i] = raised;
      totals_[i] *= factor;
      VICINO_UNROLL
      for (int j = 0; j < 2 * Results<config>::across; ++j) results_.at(i, j) *= factor;
    }
  }

  const AttentionParams& params_;
  const Task& task_;
  typename Stream::Held queries_;
  float scale_;
  Scores<config> scores_;
  PerRow<config.score_tile()> maxima_{lowest_float};
  float totals_[rows] = {};  // over this lane's columns
  Results<config> results_;
};

template <AttentionTiles config>
VICINO_DEVICE void attention(const AttentionParams& params) {
  // Only the results need the first places, which the kernel before finds.
  const BesidePreviousKernel beside(config.grouping == Attending::ordered && params.rows_are_given,
                                    params);
  if (config.grouping != Attending::dense && blockIdx.x >= params.tile_blocks) {
    beside.wait();
    return tidy_up<config>(params);
  }
  const Task task = task_of_block<config>(params);
  if (task.held.count <= 0) return;
  RowStream<config> stream(params, task, {&params.q, nullptr}, {&params.k, &params.v});
  stream.wait();

  Softmax<config> softmax(params, task);
  const auto add_step = [&](auto lines, int done, int left) {
    softmax.add_step(lines, done, left);
  };
  if constexpr (config.multiplier == Multiplier::mma && !config.masked) {
    stream.for_each_step(add_step,
                         [&](auto lines, int done) { return softmax.try_stage(lines, done); });
  } else {
    stream.for_each_step(add_step);
  }
  beside.wait();
  softmax.store({params, task});
}

}  // namespace vicino::kernels
