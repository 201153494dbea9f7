// Attention by an online softmax (Milakov and Gimelshein, 2018; Dao, FlashAttention-2, 2023).
//
// With narrow heads, the exponentials take longer than the products. So a stage is first tried
// with the maxima as they are: any offset gives the same softmax, unless a weight overflows, and
// the rows' sums then show that. Only such a stage is done again, with its true maxima.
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

// Scores are in units of log 2, so that their exponentials are powers of two.
template <AttentionTiles config>
class Softmax {
  using T = Stored<config.type>;
  using Stream = RowStream<config>;
  using Lines = typename Stream::Lines;
  static constexpr int rows = HeldRows<config>::count;
  static constexpr int columns = 2 * Scores<config>::across;

 public:
  VICINO_DEVICE Softmax(const AttentionParams& params, const Task& task)
      : params_(params), task_(task), queries_(Stream::held(0)), scale_(params.scale * log2_of_e) {}

  // A step's scores, of which only the first `left` columns exist.
  VICINO_DEVICE Scores<config> scaled_scores(Lines lines, int done, int left) const {
    Scores<config> scores = scores_of<config>(queries_, lines.rows(0));
    scores.apply([&](int, int, float score) { return score * scale_; });
    if constexpr (config.masked) {
      using Mask = Stored<config.mask_type>;
      const Strided mask = matrix_of<config, Mask>(params_, params_.mask, task_.batch);
      scores.apply([&](int row, int column, float score) {
        if (row >= task_.held.count || column >= left) return score;
        const float term = widen(mask.at<Mask>(task_.held.first + row, done + column));
        return fmaf(same<Mask, Float16> ? term : tame_mask(term), log2_of_e, score);
      });
    }
    if (left < config.step)
      scores.apply(
          [&](int, int column, float score) { return column < left ? score : -infinity<float>(); });
    return scores;
  }

  VICINO_DEVICE void raise_maxima(const Scores<config>& scores) {
    const auto maxima = row_maxima(scores);
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      const float raised = fmaxf(maxima_.values[i], maxima.values[i]);
      const float factor = power_of_two(maxima_.values[i] - raised);
      maxima_.values[i] = raised;
      sums_.total(i) *= factor;
      VICINO_UNROLL
      for (int j = 0; j < 2 * Results<config>::across; ++j) sums_.results.at(i, j) *= factor;
    }
  }

  VICINO_DEVICE void add_step(Lines lines, int done, int left) {
    Scores<config> scores = scaled_scores(lines, done, left);
    raise_maxima(scores);
    scores.apply([&](int row, int, float score) { return power_of_two(score - maxima_[row]); });
    sums_.add(scores, lines);
  }

  // Adds a whole stage, unless a weight comes out too large for its type.
  VICINO_DEVICE bool try_stage(Lines lines) {
    Running tried = sums_;
    VICINO_UNROLL
    for (int first = 0; first < config.stage_rows; first += config.step) {
      Scores<config> scores = scores_of<config>(queries_, lines.after(first).rows(0));
      VICINO_UNROLL
      for (int n = 0; n < rows * columns; ++n) {
        const int i = n / columns, j = n % columns;
        float& score = scores.at(i, j);
        if (i % 2 == 0 && j % 2 * 2 + j / 2 % 2 < config.polynomials) {
          // A NaN becomes a depth of 0, and so an overflow.
          score = power_by_polynomial(
              to_unit_range(fmaf(score, scale_ / -128, maxima_.values[i] / 128 + 0.5F)));
        } else {
          score = power_of_two(fmaf(score, scale_, -maxima_.values[i]));
        }
      }
      tried.add(scores, lines.after(first));
    }
    bool fits = true;
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) fits &= tried.total(i) < 0x1p40F;
    if (ballot(!fits) != 0) return false;
    sums_ = tried;
    return true;
  }

  VICINO_DEVICE void store(const HeldRows<config>& held) {
    const Strided out = matrix_of<config>(params_, params_.out, task_.batch);
    VICINO_UNROLL
    for (int i = 0; i < rows; ++i) {
      const float total = sums_.total(i);  // 0 if a mask hides every key
      if (held.is_first[i])
        store_row<config>(out, held.rows[i], sums_.results, i, total == 0 ? 0 : reciprocal(total));
      const int line = Scores<config>::row(i);
      if (config.grouping == Attending::dense || params_.log_sums == nullptr ||
          line >= task_.held.count || lane_id() % 4 != 0)
        continue;
      params_.log_sums[i64{task_.batch} * params_.runs.places + task_.held.first + line] =
          (maxima_.values[i] + log2f(total)) * (1 / log2_of_e);
    }
  }

 private:
  struct Running {
    Results<config> results;
    float totals[Scores<config>::down][4] =
        {};  // a fragment, of which only its first column counts

    VICINO_DEVICE float& total(int i) { return totals[i / 2][i % 2 * 2]; }

    VICINO_DEVICE void add(const Scores<config>& weights, Lines lines) {
      const Rounded<Scores<config>> rounded(weights);
      add_weighted<config>(results, rounded, lines.columns(1));
      if constexpr (config.multiplier == Multiplier::mma) {
        // A product with ones takes one instruction where additions would take eight.
        constexpr u32 ones = same<T, Float16> ? 0x3c003c00 : 0x3f803f80;
        const typename Rounded<Scores<config>>::template InRegisters<config.result_tile()> a{
            rounded, 0};
        VICINO_UNROLL
        for (int n = 0; n < rows / 2 * (config.step / 16); ++n) {
          u32 words[4];
          a.template load_fragment<Operand::a>(words, 0, n % (rows / 2) * 16, n / (rows / 2));
          mma<T>(totals[n % (rows / 2)], words, ones, ones);
        }
      } else {
        const auto more = row_sums(weights);
        VICINO_UNROLL
        for (int i = 0; i < rows; ++i) total(i) += more.values[i];
      }
    }
  };

  const AttentionParams& params_;
  const Task& task_;
  typename Stream::Held queries_;
  float scale_;
  PerRow<config.score_tile()> maxima_{lowest_float};
  Running sums_;
};

template <AttentionTiles config>
VICINO_DEVICE void attention(const AttentionParams& params) {
  follow_previous_kernel(params);
  if constexpr (config.grouping != Attending::dense) {
    if (blockIdx.x >= params.tile_blocks) return tidy_up<config>(params);
  }
  const Task task = task_of_block<config>(params);
  if (task.held.count <= 0) return;
  RowStream<config> stream(params, task, {&params.q, nullptr}, {&params.k, &params.v});
  const HeldRows<config> held(params, task);
  stream.wait();

  Softmax<config> softmax(params, task);
  if (config.optimistic && task.streamed.count >= config.stage_rows)
    softmax.raise_maxima(softmax.scaled_scores(stream.stage(0), 0, config.step));
  stream.for_each_stage([&](auto lines, int done, int left) {
    if constexpr (config.optimistic) {
      if (left >= config.stage_rows && softmax.try_stage(lines)) return;
    }
#pragma unroll 1
    for (int first = 0; first < min(left, config.stage_rows); first += config.step)
      softmax.add_step(lines.after(first), done + first, left - first);
  });
  softmax.store(held);
}

}  // namespace vicino::kernels
