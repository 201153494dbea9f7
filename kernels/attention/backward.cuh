// Attention's gradients, from the weights computed again. One pass holds queries and another holds
// keys, so every sum stays in one thread's accumulators, and has the same bits on every run.
//
//   weight = exp(score - log_sum)           slope = weight * (of_out . v - mean_slope)
//   of_q = scale * sum of slope * k         of_k = scale * sum of slope * q
//   of_v = sum of weight * of_out
#pragma once

#include "attention/places.cuh"
#include "attention/stream.cuh"

namespace vicino::kernels {

// Of a thread's i-th row. The whole warp must call it.
template <AttentionTiles config>
VICINO_DEVICE QueryTerms find_terms(const AttentionParams& params, const Task& task,
                                    const HeldRows<config>& held, int i) {
  using T = Stored<config.type>;
  // Both have rows of whole chunks.
  const auto pair_in = [&](const Matrices& tensor, int column) {
    const T* row = &matrix_of<config>(params, tensor, task.batch).template at<T>(held.rows[i], 0);
    return *reinterpret_cast<const Pack<T, 2>*>(row + column);
  };
  float part = 0;
  VICINO_UNROLL
  for (int j = 0; j < 2 * Results<config>::across; j += 2) {
    const int column = Results<config>::column(j);
    if (!held.is_first[i] || column >= config.width) continue;
    const Pack<T, 2> out = pair_in(params.out, column), of_out = pair_in(params.of_out, column);
    part = fmaf(widen(out.at[0]), widen(of_out.at[0]),
                fmaf(widen(out.at[1]), widen(of_out.at[1]), part));
  }
  const i64 at = i64{task.batch} * params.runs.places + task.held.first + Scores<config>::row(i);
  return {held.is_first[i] ? params.log_sums[at] * log2_of_e : infinity<float>(),
          sum_among_four(part)};
}

template <AttentionTiles config>
VICINO_DEVICE void attention_query_gradient(const AttentionParams& params) {
  constexpr int rows = HeldRows<config>::count;
  follow_previous_kernel(params);
  if (blockIdx.x >= params.tile_blocks) return tidy_up<config>(params);
  const Task task = task_of_block<config>(params);
  if (task.held.count <= 0) return;
  RowStream<config> stream(params, task, {&params.q, &params.of_out}, {&params.k, &params.v});
  const HeldRows<config> held(params, task);
  QueryTerms terms[rows];
  VICINO_UNROLL
  for (int i = 0; i < rows; ++i) terms[i] = find_terms<config>(params, task, held, i);
  VICINO_UNROLL
  for (int i = 0; i < rows; ++i) {
    const int line = Scores<config>::row(i);
    if (line < task.held.count && lane_id() % 4 == 0)
      params.terms[i64{task.batch} * params.runs.places + task.held.first + line] = terms[i];
  }
  stream.wait();

  const auto queries = stream.held(0), of_results = stream.held(1);
  const float scale = params.scale * log2_of_e;
  Results<config> sums;
  Scores<config> scores, slopes;
  stream.for_each_step([&](auto lines, int, int left) {
    start_scores<config>(scores, queries, lines.rows(0));
    start_scores<config>(slopes, of_results, lines.rows(1));
    wait_for_multiplies<0>(scores);
    wait_for_multiplies<0>(slopes);
    VICINO_UNROLL
    for (int n = 0; n < rows * 2 * Scores<config>::across; ++n) {
      const int i = n % rows, j = n / rows;
      const float weight = power_of_two(fmaf(scores.at(i, j), scale, -terms[i].log_sum));
      slopes.at(i, j) = weight * (slopes.at(i, j) - terms[i].mean_slope);
    }
    // A missing key is zeros, but its weight may be infinite.
    if (left < config.step)
      slopes.apply([&](int, int column, float slope) { return column < left ? slope : 0; });
    start_adding<config>(sums, Rounded<Scores<config>>(slopes), lines.columns(0));
    wait_for_multiplies<0>(sums);
  });
  const Strided of_q = matrix_of<config>(params, params.of_q, task.batch);
  VICINO_UNROLL
  for (int i = 0; i < rows; ++i) {
    if (held.is_first[i]) store_row<config>(of_q, held.rows[i], sums, i, params.scale);
  }
}

// A missing query is zeros, terms included, and so adds nothing.
template <AttentionTiles config>
VICINO_DEVICE void attention_key_gradient(const AttentionParams& params) {
  constexpr int rows = HeldRows<config>::count;
  follow_previous_kernel(params);
  const Task task = task_of_block<config>(params);
  if (task.held.count <= 0) return;
  RowStream<config> stream(params, task, {&params.k, &params.v}, {&params.q, &params.of_out},
                           params.terms + i64{task.batch} * params.runs.places);
  stream.wait();

  const auto keys = stream.held(0), values = stream.held(1);
  const float scale = params.scale * log2_of_e;
  Results<config> of_keys, of_values;
  Scores<config> weights, slopes;
  stream.for_each_step([&](auto lines, int, int) {
    start_scores<config>(weights, keys, lines.rows(0));
    start_scores<config>(slopes, values, lines.rows(1));
    wait_for_multiplies<0>(weights);
    wait_for_multiplies<0>(slopes);
    VICINO_UNROLL
    for (int j = 0; j < 2 * Scores<config>::across; ++j) {
      const auto terms = shared_at<Pack<float, 2>>(lines.terms(Scores<config>::column(j)));
      const float log_sum = terms.at[0], mean_slope = terms.at[1];
      VICINO_UNROLL
      for (int i = 0; i < rows; ++i) {
        weights.at(i, j) = power_of_two(fmaf(weights.at(i, j), scale, -log_sum));
        slopes.at(i, j) = weights.at(i, j) * (slopes.at(i, j) - mean_slope);
      }
    }
    const Rounded<Scores<config>> rounded_weights(weights), rounded_slopes(slopes);
    start_adding<config>(of_values, rounded_weights, lines.columns(1));
    start_adding<config>(of_keys, rounded_slopes, lines.columns(0));
    wait_for_multiplies<0>(of_values);
    wait_for_multiplies<0>(of_keys);
  });

  const HeldRows<config> held(params, task);
  VICINO_UNROLL
  for (int n = 0; n < 2 * rows; ++n) {
    const int i = n / 2;
    const bool of_value = n % 2 == 1;
    if (held.rows[i] < 0) continue;
    Strided to = matrix_of<config>(params, of_value ? params.of_v : params.of_k, task.batch);
    if (!held.is_first[i])
      to = {
          repeat_of<config>(params, task.held.first + Scores<config>::row(i), of_value, task.batch),
          0, 1};
    store_row<config>(to, held.rows[i], of_value ? of_values : of_keys, i,
                      of_value ? 1 : params.scale);
  }
}

}  // namespace vicino::kernels
