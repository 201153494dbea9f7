#include "ops/nms/nms.hpp"

#include "boxes/boxes.hpp"
#include "vicino/boxes.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int max_boxes = 1 << 24;

// As NumPy and torch round a Python number that they compare with an array.
double rounded_to(Type type, double value) {
  return with_stored(
      type, [&]<class T>(T) -> double { return widen(narrow<T>(static_cast<Widened<T>>(value))); });
}

ops::Nms checked(const NmsInputs& inputs, const NmsOptions& options, std::int64_t capacity) {
  return ops::Nms({inputs.boxes, inputs.scores, options.threshold, inputs.classes,
                   options.min_score, capacity});
}

}  // namespace

ops::Nms::Nms(const Args<TensorView>& args) {
  device = args.boxes.device;
  problem.boxes = check_boxes(args.boxes, "boxes", device, "boxes");
  problem.count = check_size(args.boxes.shape[0], "the number of boxes", 0, max_boxes);
  check_floating(args.scores, "scores");
  check_like(args.scores, "scores", layout(args.boxes, 1, {}, args.scores.dtype), "boxes");
  problem.scores = strided(args.scores);
  problem.score_type = kernel_type(args.scores.dtype);
  problem.classes = check_labels(args.classes, "classes", args.boxes, "boxes");
  if (!(args.threshold >= 0 && args.threshold <= 1))
    fail_value("threshold is ", args.threshold, "; it must be an IoU, from 0 to 1");
  problem.threshold = rounded_to(kernel_type(scalar_of(args.boxes.dtype)), args.threshold);
  problem.min_score = rounded_to(problem.score_type, args.min_score.value_or(-infinity<double>()));
  if (std::isnan(problem.min_score)) fail_value("min_score is nan; it must be a number");
  if (args.capacity) capacity = check_size(*args.capacity, "capacity", 0, max_rows);
  outputs = layouts(args);
}

Prepared ops::Nms::plan(const Limits& /*limits*/) const {
  // Up to here, testing the discs of all pairs takes less than a second sort.
  return plan_as(problem.count > first_run * merged_runs);
}

Prepared ops::Nms::plan_as(bool with_tree) const {
  enum Kernel { sort_runs, merge_runs, bound_discs, list_kept };
  const cuda::Module& steps = instantiate("boxes/nms_order.cuh", 0, "NmsParams",
                                          {{"sort_runs", rank_threads},
                                           {"merge_runs", rank_threads},
                                           {"bound_discs", branch_size},
                                           {"list_kept", list_threads}});
  Prepared call = blank();
  const int count = problem.count;
  const int branch_count = with_tree ? ceil_div(count, branch_size) : 0;
  const int listing_blocks = std::max(1, ceil_div(count, list_threads));
  const std::array keys{call.reserve(count, sizeof(Keyed)), call.reserve(count, sizeof(Keyed))};
  const auto params_for =
      [problem = problem, capacity = capacity.value_or(no_index),
       ranked = call.reserve(count, sizeof(Disc)), states = call.reserve(count, sizeof(int)),
       placed = call.reserve(branch_count, branch_size * sizeof(Disc)),
       leaves = call.reserve(branch_count, 32 * sizeof(DiscGroup)),
       branches = call.reserve(branch_count, sizeof(DiscGroup)),
       totals = call.reserve(listing_blocks, sizeof(int))](const Buffers& buffers) {
        return NmsParams{.problem = problem,
                         .pass = {},
                         .ranked = buffers.scratch<Disc>(ranked),
                         .states = buffers.scratch<int>(states),
                         .placed = buffers.scratch<Disc>(placed),
                         .leaves = buffers.scratch<DiscGroup>(leaves),
                         .branches = buffers.scratch<DiscGroup>(branches),
                         .totals = buffers.scratch<int>(totals),
                         .needed = buffers.output<int>(1),
                         .rows = buffers.output<int>(0),
                         .capacity = capacity};
      };
  const auto add_sort = [&](bool by_position) {
    for (int pass = 0, run = 1; pass == 0 || run < count; ++pass) {
      const int longer = pass == 0 ? first_run : run * merged_runs;
      const int blocks = ceil_div(std::max(count, 1), pass == 0 ? 32 : rank_threads / merged_runs);
      call.launch({steps, pass == 0 ? sort_runs : merge_runs}, {blocks, rank_threads},
                  [=](const Buffers& buffers) {
                    NmsParams params = params_for(buffers);
                    params.pass = {
                        by_position, run, buffers.scratch<Keyed>(keys[1 - pass % 2]),
                        longer < count ? buffers.scratch<Keyed>(keys[pass % 2]) : nullptr};
                    return params;
                  });
      run = longer;
    }
  };

  add_sort(false);
  if (with_tree) {
    add_sort(true);
    call.launch({steps, bound_discs}, {branch_count, branch_size}, params_for);
  }
  call.launch({instantiate("boxes/nms.cuh", NmsConfig{problem.boxes.type, with_tree}, "NmsParams",
                           {{"settle_boxes", 32 * settle_warps, 8}})},
              {ceil_div(count, settle_warps), 32 * settle_warps}, params_for);
  if (!capacity) add_counted_allocation(call);
  call.launch({steps, list_kept}, {listing_blocks, list_threads}, params_for);
  return call;
}

std::size_t nms_workspace_size(const NmsInputs& inputs) {
  return prepare(checked(inputs, {0}, 0)).workspace;
}

void nms(const NmsInputs& inputs, const NmsOptions& options, const NmsOutputs& outputs,
         const Execution& execution) {
  ops::Nms call = checked(inputs, options, outputs.rows.shape[0]);
  call.bind(0, outputs.rows, "outputs.rows");
  call.bind(1, outputs.needed, "outputs.needed");
  run(call, execution);
}

}  // namespace vicino
