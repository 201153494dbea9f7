#include "ops/ball_lists/ball_lists.hpp"

#include "cuda/stream.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr RowConfig no_rows{Type::float32, Reduction::max, 1, 1, true, 4};
constexpr CollectorConfig lists{Collect::indices, no_rows, false};

ListTensors padded_lists(const Buffers& buffers, int width) {
  return {.indices = buffers.output<int>(0),
          .width = width,
          .counts = buffers.output<int>(1),
          .offsets = nullptr};
}

}  // namespace

void ops::add_list_allocation(Prepared& call, int lists,
                              const std::function<i64*(const Buffers&)>& offsets_in) {
  call.launch({instantiate("balls/offsets.cuh", offset_warps, "OffsetParams",
                           {{"sum_offsets", 32 * offset_warps}})},
              {1, 32 * offset_warps},
              [=](const Buffers& buffers) { return OffsetParams{offsets_in(buffers), lists}; });
  call.steps.emplace_back([=](Buffers& buffers) {
    i64 total = 0;
    cuda::copy_and_wait(&total, offsets_in(buffers) + lists, sizeof(total),
                        buffers.execution.stream);
    buffers.outputs[0] = buffers.allocate(total);
  });
}

ops::BallQuery::BallQuery(const Args<TensorView>& args) {
  const CheckedPair pair(args.search, *this);
  search = search_problem(pair, args.radius, args.closed,
                          check_size(args.max_neighbors, "max_neighbors", 1, max_rows));
  outputs = layouts(args);
}

void ops::BallQuery::on_cpu(Buffers& buffers) const {
  cpu::ball_query(padded_lists(buffers, search.wanted_cap), cpu::BallSearch(search));
}

Prepared ops::BallQuery::plan_as(const Limits& limits, BallChoice choice) const {
  Prepared call = blank();
  BallPlan(call, search, limits, choice)
      .collect(lists, true, [width = search.wanted_cap](const Buffers& buffers) {
        return padded_lists(buffers, width);
      });
  return call;
}

ops::RadiusSearch::RadiusSearch(const Args<TensorView>& args) {
  search = search_problem({args.search, *this}, args.radius, args.closed, {});
  outputs = layouts(args);
}

void ops::RadiusSearch::on_cpu(Buffers& buffers) const {
  cpu::radius_search(buffers, cpu::BallSearch(search));
}

// It counts, sums the counts, waits for their total, and lists.
Prepared ops::RadiusSearch::plan_as(const Limits& limits, BallChoice choice) const {
  Prepared call = blank();
  const int queries = search.params.queries.batch.rows;
  const auto ragged = [](const Buffers& buffers) {
    return ListTensors{.indices = buffers.output<int>(0),
                       .width = 0,
                       .counts = nullptr,
                       .offsets = buffers.output<i64>(1)};
  };
  choice.scan |= queries == 0;  // which needs no workspace, as ball_search_workspace_size says
  const BallPlan balls(call, search, limits, choice);
  balls.collect(lists, false, ragged);
  add_list_allocation(call, queries, [](const Buffers& buffers) { return buffers.output<i64>(1); });
  const auto sorted = [=](const Buffers& buffers) {
    ListTensors tensors = ragged(buffers);
    if (!choice.scan) tensors.longest = 1024;
    return tensors;
  };
  balls.collect(lists, true, sorted);
  if (!choice.scan) balls.list_long(sorted);
  return call;
}

std::size_t ball_search_workspace_size(const Points& points, const vicino::Clouds& queries,
                                       double radius, const BallOptions& options) {
  return prepare(ops::BallQuery({ops::search_of(points, queries), radius, 1, options.closed}))
      .workspace;
}

void ball_query(const Points& points, const vicino::Clouds& queries, double radius,
                const BallQueryOutputs& outputs, const BallOptions& options,
                const Execution& execution) {
  ops::BallQuery call(
      {ops::search_of(points, queries), radius, ops::columns_of(outputs.indices), options.closed});
  call.bind(0, outputs.indices, "outputs.indices");
  if (outputs.counts) call.bind(1, *outputs.counts, "outputs.counts");
  run(call, execution);
}

void radius_search(const Points& points, const vicino::Clouds& queries, double radius,
                   const RadiusSearchOutputs& outputs, const BallOptions& options,
                   const Execution& execution) {
  ops::RadiusSearch call({ops::search_of(points, queries), radius, options.closed});
  call.bind(1, outputs.offsets, "outputs.offsets");
  if (!outputs.allocate_indices)
    fail_value("outputs.allocate_indices is empty; it must be a function");
  const Prepared prepared = prepare(call);
  Buffers buffers = prepared.buffers(execution);
  buffers.allocate = [&](std::int64_t count) {
    const TensorView indices(outputs.allocate_indices(count), DType::int32, {count}, call.device);
    return ops::check_contiguous(indices, "the memory for the indices", indices);
  };
  prepared.run(buffers);
}

}  // namespace vicino
