#include "engine/gpu_plan.hpp"

#include <algorithm>
#include <utility>

namespace vicino::engine {
namespace {

constexpr int offset_bits = 40;  // of a stand-in address; the bits above hold its buffer, plus one

constexpr std::size_t most_readers_of_an_output = 3;

int buffer_of(const TensorView& view) {
  return static_cast<int>(std::bit_cast<std::uintptr_t>(view.data) >> offset_bits) - 1;
}

std::size_t offset_of(const TensorView& view) {
  return std::bit_cast<std::uintptr_t>(view.data) % (std::uintptr_t{1} << offset_bits);
}

std::vector<const Launch*> launches_with_blocks(const Prepared& prepared) {
  std::vector<const Launch*> launches = prepared.launches();
  std::erase_if(launches, [](const Launch* launch) { return launch->shape.blocks == 0; });
  return launches;
}

}  // namespace

GpuPlan::GpuPlan(const Program& program, std::vector<std::int64_t> symbols,
                 std::span<const TensorView> inputs, int* needed, Survey* survey)
    : Walk(program, std::move(symbols)), survey_(survey) {
  place_inputs(inputs);
  visit_all();
  place_results();
  report_rows(needed);
  std::ranges::stable_partition(steps_, [](const Step& step) { return step.access.on_weights; });
  std::vector<Access> accesses;
  accesses.reserve(steps_.size());
  for (const Step& step : steps_) accesses.push_back(step.access);
  std::vector<std::size_t> bytes;
  bytes.reserve(buffers_.size());
  for (const Buffer& buffer : buffers_) bytes.push_back(buffer.output < 0 ? buffer.bytes : 0);
  schedule_.emplace(accesses, bytes);
  real_views_.resize(views_.size());
  if (survey == nullptr) return;
  for (const ops::Pointwise& fill : row_set_fills(inputs, symbols_)) survey->plan(fill);
}

void* GpuPlan::add_buffer(const Buffer& buffer) {
  if (buffer.bytes >> offset_bits != 0) fail_value("a value needs ", buffer.bytes, " bytes");
  buffers_.push_back(buffer);
  return std::bit_cast<void*>(buffers_.size() << offset_bits);
}

std::shared_ptr<void> GpuPlan::allocate(std::size_t bytes) {
  // The first step that writes it decides whether it depends on weights alone.
  return {std::shared_ptr<void>(), add_buffer({std::max<std::size_t>(bytes, 1), -1, -1, true})};
}

// An input of a row set is copied into the arena, where it has room for padding.
void GpuPlan::place_inputs(std::span<const TensorView> inputs) {
  for (int number = 0; number < std::ssize(inputs); ++number) {
    const auto& [value, is_weight, name] = graph_.inputs[number];
    if (graph_.row_set(value)) {
      place(value, layout_of(value));
      buffers_.back().on_weights = false;
      continue;
    }
    views_[value.id] = inputs[number];
    views_[value.id].data =
        static_cast<char*>(add_buffer({0, number, -1, is_weight})) + misalignment(inputs[number]);
  }
}

void GpuPlan::count_rows(Value value, int symbol) {
  place(value, layout_of(value));
  buffers_.back().on_weights = false;
  counts_.emplace_back(value, symbol);
}

void GpuPlan::perform(const Call& call) {
  Bindings bindings = bindings_for(call, views_);
  bindings.survey = survey_;
  Prepared prepared = call.entry->prepare(*call.entry, *call.node, bindings);
  if (prepared.launches().size() != prepared.steps.size()) fail_value("it must wait for the GPU");
  place_outputs(call, prepared);
  Access access{.on_weights = !call.node->finds};
  for (const Value value : call.node->reads()) {
    access.reads.push_back(buffer_of(views_[value.id]));
    access.on_weights = access.on_weights && buffers_.at(access.reads.back()).on_weights;
  }
  for (const Value value : call.node->outputs) {
    access.writes.push_back(buffer_of(views_[value.id]));
    Buffer& written = buffers_.at(access.writes.back());
    written.on_weights = written.on_weights && access.on_weights;
  }
  add_buffer({prepared.workspace});
  access.writes.push_back(static_cast<int>(buffers_.size()) - 1);
  const std::size_t count = launches_with_blocks(prepared).size();
  if (count > 0) steps_.push_back({call, access, access.writes.back(), count, std::move(prepared)});
}

// An output that fills a buffer in the right order is written straight to the caller's memory.
// That memory moves from call to call, so one that many kernels read is cheaper to copy.
void GpuPlan::place_results() {
  for (auto [value, order] : graph_.outputs) {
    const TensorView view = views_[value.id];
    const Buffer& home = buffers_[buffer_of(view)];

    std::size_t readers = 0;
    for (const Step& step : steps_)
      readers += std::ranges::count(step.access.reads, buffer_of(view)) > 0 ? step.launch_count : 0;
    if (readers > most_readers_of_an_output || home.input >= 0 || home.output >= 0 ||
        home.bytes != bytes_of(view) || !is_dense(view, order))
      value = dense_copy(value, order);
    buffers_[buffer_of(views_[value.id])].output = static_cast<int>(outputs_.size());
    outputs_.push_back(dense(view, order));
  }
}

void GpuPlan::report_rows(int* needed) {
  for (const Node& node : graph_.nodes) {
    if (!node.finds) continue;
    int* stand_in =
        static_cast<int*>(add_buffer({.address = reinterpret_cast<char*>(needed)})) + *node.finds;
    const auto is_finder = [&](const Step& step) { return step.call.node->finds == node.finds; };
    const auto place = std::ranges::find_if(steps_, is_finder) - steps_.begin() + 1;
    copy(node.outputs.at(1), add({stand_in, DType::int32, {}, program_.device}));
    steps_.back().reports_rows = true;
    // Next after its finder, so that the host goes on while the layers run.
    std::rotate(steps_.begin() + place, steps_.end() - 1, steps_.end());
  }
}

TensorView GpuPlan::moved(Value value) const {
  TensorView view = views_[value.id];
  view.data = buffers_[buffer_of(view)].address + offset_of(view);
  return view;
}

bool GpuPlan::prepare_again(Step& step) {
  const Node& node = *step.call.node;
  for (const Value value : node.reads()) real_views_[value.id] = moved(value);
  for (const Value value : node.outputs) real_views_[value.id] = moved(value);
  Prepared prepared =
      step.call.entry->prepare(*step.call.entry, node, bindings_for(step.call, real_views_));
  const auto modules_of = [](const Prepared& call) {
    std::vector<const cuda::Module*> modules;
    for (const Launch* launch : launches_with_blocks(call))
      modules.push_back(&launch->kernel.module);
    return modules;
  };
  if (prepared.workspace != step.prepared.workspace ||
      modules_of(prepared) != modules_of(step.prepared))
    return false;
  step.prepared = std::move(prepared);
  step.launches = launches_with_blocks(step.prepared);

  Buffers buffers{
      .execution = {nullptr, buffers_[step.workspace].address, step.prepared.workspace}};
  for (std::size_t i = 0; i < std::min(node.outputs.size(), step.prepared.outputs.size()); ++i)
    buffers.outputs.at(i) = real_views_[node.outputs[i].id].data;
  kernels::BatchChecks checks = step.prepared.checks;
  buffers.reporter = checks.reporter = cuda::reporter_for(gpu(), checks.reporter.operation);
  step.params.resize(step.launches.size());
  for (int i = 0; i < std::ssize(step.launches); ++i) {
    const Launch& launch = *step.launches[i];
    launch.write_params(buffers, checks, step.params[i]);
    if (graph_of_launches_)
      graph_of_launches_->update(step.first_node + i, launch.kernel, launch.shape, &step.params[i]);
  }
  return true;
}

bool GpuPlan::move_to(std::span<const TensorView> inputs, const Memory& memory) {
  std::vector<bool> has_moved(buffers_.size());
  for (std::size_t number = 0; number < buffers_.size(); ++number) {
    Buffer& buffer = buffers_[number];
    char* address = buffer.address;
    if (buffer.input >= 0) {
      address = static_cast<char*>(inputs[buffer.input].data) - misalignment(inputs[buffer.input]);
    } else if (buffer.output >= 0) {
      address = static_cast<char*>(memory.outputs[buffer.output]);
    } else if (buffer.bytes > 0) {
      address = static_cast<char*>(memory.arena) + schedule_->offsets[number];
    }
    has_moved[number] = std::exchange(buffer.address, address) != address;
  }
  const auto any_moved = [&](const std::vector<int>& buffers) {
    return std::ranges::any_of(buffers, [&](int buffer) { return has_moved[buffer]; });
  };
  return std::ranges::all_of(steps_, [&](Step& step) {
    const bool is_stale =
        step.params.empty() || any_moved(step.access.reads) || any_moved(step.access.writes);
    return !is_stale || prepare_again(step);
  });
}

// They depend on the true rows, and so run before the CUDA graph.
std::vector<ops::Pointwise> GpuPlan::row_set_fills(std::span<const TensorView> inputs,
                                                   std::span<const std::int64_t> rows) const {
  std::vector<ops::Pointwise> fills;
  const auto memory_of = [&](Value value) {
    return survey_ != nullptr ? views_[value.id] : moved(value);
  };
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    const Value value = graph_.inputs[number].value;
    if (!graph_.row_set(value)) continue;
    fills.push_back(
        ops::copy_into(sliced(memory_of(value), 0, 0, inputs[number].shape[0]), inputs[number]));
  }
  for (const auto& [value, symbol] : counts_) {
    fills.emplace_back(ops::PointwiseArgs<TensorView>{
        {}, "int64 size 0; int32 cast 0", {}, {rows[symbol]}, {memory_of(value)}});
  }
  return fills;
}

void GpuPlan::load_kernels() {
  if (std::exchange(has_run_, true)) return;
  std::vector<const cuda::Module*> missing;
  for (const Step& step : steps_)
    std::ranges::copy(step.prepared.missing_modules(), std::back_inserter(missing));
  cuda::load_together(missing, gpu());
}

// The host waits for the counts. Behind a large layer's blocks, they would come only at the end.
void GpuPlan::hurry_counts(cuda::KernelGraph& graph) const {
  std::vector<bool> is_awaited(steps_.size());
  for (auto number = std::ssize(steps_) - 1; number >= 0; --number) {
    const Step& step = steps_[number];
    if (!step.reports_rows && !is_awaited[number]) continue;
    for (const int source : schedule_->after[number]) is_awaited[source] = true;
    for (int i = 0; i < std::ssize(step.launches); ++i) graph.hurry(step.first_node + i);
  }
}

void GpuPlan::build_graph(void* stream) {
  if (graph_of_launches_) return;
  cuda::KernelGraph graph(gpu());
  int nodes = 0;
  for (std::size_t number = 0; number < steps_.size(); ++number) {
    Step& step = steps_[number];
    std::vector<int> after;
    for (const int source : schedule_->after[number])
      after.push_back(steps_[source].first_node + static_cast<int>(steps_[source].launch_count) -
                      1);
    step.first_node = nodes;
    for (std::size_t i = 0; i < step.launches.size(); ++i) {
      graph.add(step.launches[i]->kernel, step.launches[i]->shape, &step.params[i], after);
      after = {nodes++};
    }
  }
  if (cuda::has_usual_priority(stream)) hurry_counts(graph);
  graph.instantiate();
  graph_of_launches_.emplace(std::move(graph));
}

void GpuPlan::launch(const Request& request, std::span<const std::int64_t> rows, bool as_graph) {
  // Building a graph takes longer than launching its kernels, and some sizes never come again.
  as_graph = as_graph && has_run_ && steps_.size() > 1 && request.seconds == nullptr;
  load_kernels();
  for (const ops::Pointwise& fill : row_set_fills(request.inputs, rows))
    vicino::run(fill, {.stream = request.stream});
  if (as_graph) {
    build_graph(request.stream);
    graph_of_launches_->launch(request.stream);
    return;
  }
  const cuda::Gpu& device = gpu();
  for (const Step& step : steps_) {
    const auto queue = [&] {
      for (std::size_t i = 0; i < step.launches.size(); ++i)
        cuda::launch(step.launches[i]->kernel, step.launches[i]->shape, &step.params[i], device,
                     request.stream);
    };
    if (request.seconds == nullptr) {
      queue();
    } else {
      (*request.seconds)[step.call.node->module] +=
          cuda::time_second_of_two(static_cast<CUstream>(request.stream), queue);
    }
  }
}

}  // namespace vicino::engine
