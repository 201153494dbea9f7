// Keeps a plan for each of the last few sizes, and runs a frame again if a row set overflows.
#include <list>

#include "cuda/host_words.hpp"
#include "engine/capacities.hpp"
#include "engine/gpu_plan.hpp"

namespace vicino::engine {
namespace {

constexpr std::size_t most_plans = 8;

class GpuRunner final : public Runner {
 public:
  GpuRunner(std::shared_ptr<const Program> program, std::span<const std::int64_t> expected)
      : program_(std::move(program)),
        graph_(program_->graph),
        gpu_(cuda::gpu(program_->device)),
        capacities_(graph_, expected, !program_->has_fixed_weights) {
    for (const Node& node : graph_.nodes) {
      if (node.finds) found_.push_back(*node.finds);
    }
    if (!found_.empty()) needed_.emplace(gpu_, graph_.symbols.size());
  }

  std::vector<TensorView> run(const Request& request) override {
    cuda::raise_bad_value(gpu_, request.stream);
    const cuda::ContextScope scope(gpu_, cuda::ContextScope::Green::kept);
    const bool is_captured = cuda::is_capturing(request.stream);
    if (is_captured && !found_.empty()) {
      fail_runtime("this model cannot be captured in a CUDA graph, because it must wait for the ",
                   "number of rows that the GPU finds");
    }
    // The kernels of a graph belong to the primary context, and would leave a green one.
    const bool as_graph = !is_captured && !gpu_.has_current_green_context() &&
                          gpu_.multiprocessors_of(request.stream) == gpu_.multiprocessors;
    std::vector<std::int64_t> rows =
        program_->bind(request.inputs, request.numbers, request.max_rows);
    while (true) {
      GpuPlan& plan = plan_for(request, rows);
      const Memory memory = request.provide(plan.arena_bytes(), plan.outputs());
      if (!move(plan, request, memory)) continue;
      for (const int symbol : found_) needed_->clear(symbol);
      plan.launch(request, rows, as_graph);
      for (const int symbol : found_) rows[symbol] = needed_->wait_for(symbol, request.stream);
      if (request.max_rows.empty() && !capacities_.fit(rows)) continue;
      for (const int symbol : found_) program_->check_size(symbol, rows[symbol], request.max_rows);
      if (!found_.empty()) cuda::raise_bad_value(gpu_, request.stream);

      std::vector<TensorView> outputs = plan.outputs();
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        outputs[i].data = memory.outputs[i];
        if (const auto set = graph_.row_set(graph_.outputs[i].value))
          outputs[i].shape[0] = rows[*set];
      }
      return outputs;
    }
  }

  void rehearse(const Request& request) override {
    const cuda::ContextScope scope(gpu_);
    GpuPlan& plan = plan_for(request, program_->bind(request.inputs, request.numbers));
    if (!move(plan, request, request.provide(plan.arena_bytes(), plan.outputs()))) return;
    plan.load_kernels();
    plan.build_graph(request.stream);
  }

 private:
  struct Known {
    explicit Known(std::vector<std::int64_t> key, auto&&... arguments)
        : key(std::move(key)), plan(arguments...) {}

    std::vector<std::int64_t> key;
    GpuPlan plan;
  };

  GpuPlan& plan_for(const Request& request, const std::vector<std::int64_t>& rows) {
    const std::span<const TensorView> inputs = request.inputs;
    std::vector<std::int64_t> symbols = capacities_.for_frame(rows);
    for (std::size_t symbol = 0; symbol < request.max_rows.size(); ++symbol) {
      if (graph_.symbols[symbol].padded) symbols[symbol] = in_whole_tiles(request.max_rows[symbol]);
    }
    key_ = symbols;
    for (std::size_t number = 0; number < inputs.size(); ++number) {
      const TensorView& input = inputs[number];
      const bool is_copied = graph_.row_set(graph_.inputs[number].value).has_value();
      key_.insert(key_.end(), {static_cast<int>(input.dtype), input.device.ordinal, input.rank});
      for (int axis = is_copied ? 1 : 0; axis < input.rank; ++axis)
        key_.push_back(input.shape[axis]);
      if (is_copied) continue;
      key_.insert(key_.end(), input.strides.begin(), input.strides.begin() + input.rank);
      key_.push_back(static_cast<std::int64_t>(misalignment(input)));
    }
    if (const auto found = std::ranges::find(plans_, key_, &Known::key); found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
    } else {
      program_->check(inputs, rows);
      plans_.emplace_front(key_, *program_, symbols, inputs, needed_ ? needed_->on_gpu() : nullptr);
      if (plans_.size() > most_plans) plans_.pop_back();
    }
    return plans_.front().plan;
  }

  // A plan that has moved only in part is dropped.
  bool move(GpuPlan& plan, const Request& request, const Memory& memory) {
    const bool is_new = !plan.has_run();
    try {
      if (plan.move_to(request.inputs, memory)) return true;
    } catch (...) {
      plans_.pop_front();
      throw;
    }
    plans_.pop_front();
    if (is_new) throw Refusal("an operator chose other kernels once it had its addresses");
    return false;
  }

  std::shared_ptr<const Program> program_;
  const Graph& graph_;
  const cuda::Gpu& gpu_;
  Capacities capacities_;
  std::vector<int> found_;  // the symbols that nodes find
  std::optional<cuda::HostWords> needed_;
  std::list<Known> plans_;  // the last used is first
  std::vector<std::int64_t> key_;
};

}  // namespace

std::unique_ptr<Runner> gpu_runner(std::shared_ptr<const Program> program,
                                   std::span<const std::int64_t> expected) {
  return std::make_unique<GpuRunner>(std::move(program), expected);
}

}  // namespace vicino::engine
