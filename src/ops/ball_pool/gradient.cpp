#include <bit>

#include "ops/ball_pool/ball_pool.hpp"
#include "points/gpu_scatter.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

void add_to_winners(Prepared& call, const PoolProblem& problem, bool reproducible,
                    const Limits& limits, const SumsFor& sums_for, const BallSizes& sizes) {
  const SearchParams& sides = problem.search.params;
  const WinnerParams params{.winners = problem.tensors.winners,
                            .gradient = problem.tensors.values,
                            .elements = i64{sides.queries.batch.rows} * problem.channels,
                            .channels = problem.channels,
                            .points = sides.points.batch.rows,
                            .scatter = {},
                            .sizes = sizes};
  // One wave of blocks, so that a launch with nothing to do ends quickly.
  const i64 blocks =
      clamp<i64>(ceil_div<i64>(params.elements, winner_tile), 1, i64{8} * limits.multiprocessors);
  call.launch({instantiate("balls/winners.cuh", ScatterConfig{problem.feature_type, reproducible},
                           "WinnerParams", {{"send_to_winners", winner_threads}})},
              {static_cast<int>(blocks), winner_threads}, [=](const Buffers& buffers) {
                WinnerParams bound = params;
                bound.scatter = sums_for(buffers);
                return bound;
              });
}

CollectorConfig shares(const PoolGradient& call, Collect what) {
  const Rows of_values{call.problem.tensors.values, 0, 0, call.problem.channels, 1};
  return {what, call.forward.row_config(of_values, call.outputs[0].data),
          call.forward.deterministic};
}

// The forward call, checked again. Its features stand only for their shape and type.
BallPool forward_of(const PoolGradientArgs<TensorView>& args) {
  return BallPool({.pooling = args.pooling,
                   .features = stand_in(PoolGradient::layouts(args)[0]),
                   .with_counts = true});
}

}  // namespace

PoolGradient::PoolGradient(const Args<TensorView>& args) : forward(forward_of(args)) {
  BallPool& pool = forward;
  pool.deterministic = args.pooling.deterministic.is_on();
  pool.bind(0, args.gradient, "the gradient");
  pool.bind(1, args.counts, "counts");
  Buffers kept{{args.gradient.data, args.counts.data}};
  if (!adds(pool.reduction)) {
    if (!args.winners) fail_value("winners is missing; a maximum's or minimum's gradient needs it");
    const TensorView& winners = *args.winners;
    kept.outputs[2] =
        check_contiguous(winners, "winners", per_row(args.gradient, {pool.channels}, DType::int32));
    if (std::bit_cast<u64>(winners.data) % 16 != 0)
      fail_value("winners must be aligned to 16 bytes");
  }
  problem = pool.problem(kept);
  const SearchParams& params = pool.search.params;
  reversed = {.params = {params.queries, params.points, params.limit, no_cap},
              .coordinates = {pool.search.coordinates.queries, pool.search.coordinates.points},
              .wanted_cap = no_cap,
              .index = std::nullopt};
  device = pool.device;
  tables = pool.tables;
  outputs = layouts(args);
}

void PoolGradient::on_cpu(Buffers& buffers) const {
  const Gradients gradients{problem.tensors.values, buffers.output(0), forward.deterministic};
  if (!adds(problem.reduction)) return cpu::send_to_winners(problem, gradients);
  cpu::send_shares(problem, gradients, cpu::BallSearch(problem.search));
}

// A cap cannot be reversed, and the order of a ball's points varies. If the GPU finds that a
// maximum's balls are large, it sends after all, and adds into the output, which 16 bits would
// round.
bool PoolGradient::can_fetch(int cap) const {
  return !forward.deterministic && cap == no_cap &&
         (adds(problem.reduction) || size_of(problem.feature_type) >= 4);
}

// Fetching costs a search for every point. Sending costs an atomic for each term, of which a
// maximum has few.
Prepared PoolGradient::plan(const Limits& limits) const {
  const SearchParams& params = problem.search.params;
  const i64 points = params.points.batch.rows;
  const i64 queries = params.queries.batch.rows;
  const bool large = queries * problem.channels >= 1 << 22 && !scan_is_faster(params);
  const bool pays = adds(problem.reduction) ? points <= 32 * queries : large && points <= queries;
  return pays && can_fetch(params.cap)
             ? plan_fetching(limits, choose_method(reversed, limits))
             : plan_sending(limits, choose_method(problem.search, limits));
}

std::vector<Prepared> PoolGradient::every_plan(const Limits& limits) const {
  std::vector<Prepared> plans;
  for (const BallChoice& choice : every_method(problem.search)) {
    plans.push_back(plan_sending(limits, choice));
    if (can_fetch(choice.cap)) plans.push_back(plan_fetching(limits, choice));
  }
  return plans;
}

Prepared PoolGradient::plan_sending(const Limits& limits, BallChoice choice) const {
  Prepared call = blank();
  std::optional<BallPlan> balls;
  if (adds(problem.reduction)) balls.emplace(call, problem.search, limits, choice);
  const auto add_terms = [&](const SumsFor& sums_for) {
    if (!balls) return add_to_winners(call, problem, forward.deterministic, limits, sums_for, {});
    balls->collect(shares(*this, Collect::sent_shares), false,
                   [sums_for, kept = problem.tensors](const Buffers& buffers) {
                     return SendTensors{kept.values, kept.counts, sums_for(buffers)};
                   });
  };
  add_scatter(call, {problem.feature_type, forward.deterministic},
              problem.search.params.queries.batch.capacity, add_terms);
  return call;
}

Prepared PoolGradient::plan_fetching(const Limits& limits, BallChoice of_reversed) const {
  Prepared call = blank();
  const PoolTensors& kept = problem.tensors;
  const int queries = problem.search.params.queries.batch.rows;
  const bool may_send = !adds(problem.reduction) && !of_reversed.scan;
  const BallSizes sizes{may_send && queries > 0 ? kept.counts : nullptr, queries};
  BallPlan(call, reversed, limits, of_reversed)
      .collect(shares(*this, Collect::fetched_shares), false, [=](const Buffers& buffers) {
        return FetchTensors{kept.values, kept.counts, kept.winners, buffers.output(0), sizes};
      });
  const auto in_place = [](const Buffers& buffers) {
    ScatterParams sums{};
    sums.sums = buffers.output(0);
    return sums;
  };
  if (may_send) add_to_winners(call, problem, false, limits, in_place, sizes);
  return call;
}

}  // namespace vicino::ops
