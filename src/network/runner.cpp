#include <algorithm>
#include <utility>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cuda/stream.hpp"
#include "engine/views.hpp"
#include "network/network.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace vicino {
namespace {

using engine::bytes_of;

constexpr std::size_t alignment = 256;

// Gives each of them a place in `reserve`.
void lay_out(std::span<TensorView> views, Reserve& reserve) {
  std::size_t total = 0;
  for (const TensorView& view : views) total += kernels::round_up(bytes_of(view), alignment);
  char* next = static_cast<char*>(reserve.at_least(total));
  for (TensorView& view : views)
    view.data = std::exchange(next, next + kernels::round_up(bytes_of(view), alignment));
}

TensorView contiguous_like(const TensorView& view, Device device) {
  TensorView like = engine::dense(view, engine::row_major(view.rank));
  like.device = device;
  return like;
}

void check_inputs(const Network& network, const std::vector<TensorView>& inputs) {
  if (inputs.size() != network.inputs().size())
    fail_value("there are ", inputs.size(), " inputs; the network takes ", network.inputs().size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Device device = inputs[i].device.is_cuda() ? network.device() : Device::cpu();
    ops::check_tensor(inputs[i], network.inputs()[i].name.c_str(), device, "the network");
  }
}

// Those on the host get a place on the GPU. With `stream`, they are also copied there.
void stage(Runner::State& state, std::span<TensorView> inputs, std::optional<void*> stream) {
  std::vector<TensorView> copies;
  for (const TensorView& input : inputs) {
    if (!input.device.is_cuda()) copies.push_back(contiguous_like(input, state.network.device()));
  }
  lay_out(copies, state.staged);
  for (auto copy = copies.begin(); TensorView& input : inputs) {
    if (input.device.is_cuda()) continue;
    if (stream && !is_contiguous(input)) {
      TensorView gathered = contiguous_like(input, Device::cpu());
      lay_out({&gathered, 1}, state.gathered);
      run(ops::copy_into(gathered, input), {});
      input = gathered;
    }
    if (stream) cuda::copy(copy->data, input.data, bytes_of(*copy), *stream);
    input = *copy++;
  }
}

engine::Request request_for(Runner::State& state, void* stream) {
  const auto provide = [&state](std::size_t bytes, std::span<const TensorView> layouts) {
    state.outputs.assign(layouts.begin(), layouts.end());
    lay_out(state.outputs, state.results);
    engine::Memory memory{state.arena.at_least(bytes)};
    for (const TensorView& output : state.outputs) memory.outputs.push_back(output.data);
    return memory;
  };
  return {state.arguments, {}, stream, provide, state.limits, state.seconds};
}

void set_arguments(Runner::State& state, const std::vector<TensorView>& inputs) {
  state.arguments = inputs;
  std::ranges::copy(state.network.data().folded.weights, std::back_inserter(state.arguments));
}

void check_sizes(const Runner::State& state) {
  const Network::Data& data = state.network.data();
  const auto symbols = data.folded.program->bind(state.arguments, {}, state.limits);
  if (data.contents.conditions.empty()) return;
  const std::vector<std::int64_t> sizes = engine::evaluate(data.contents.graph, symbols);
  for (const auto& [margin, text] : data.contents.conditions) {
    if (sizes[margin.id] >= 0) continue;
    fail_value("the model was traced for frames with ", text, ", and may compute something else ",
               "for this one; a file holds only the branches that its examples took");
  }
}

const cuda::Bundle* bundle_of(const Network& network) {
  return network.data().bundle ? &*network.data().bundle : nullptr;
}

}  // namespace

void* Reserve::at_least(std::size_t bytes) {
  if (bytes <= size_ && memory_ != nullptr) return memory_.get();
  // Inputs differ a little from frame to frame, and freeing GPU memory waits for the GPU.
  bytes = std::max({bytes, size_ + size_ / 8, alignment});
  memory_ = nullptr;
  size_ = 0;
  if (device_.is_cuda()) {
    const auto buffer = std::make_shared<DeviceBuffer>(device_, bytes);
    memory_ = {buffer, buffer->data()};
  } else {
    memory_ = cpu::take_block(bytes);
  }
  size_ = bytes;
  return memory_.get();
}

Runner::Runner(const Network& network, const RunnerOptions& options) {
  const Network::Data& data = network.data();
  const Reserve empty(data.device);
  state_ = std::make_unique<State>(State{
      network,
      network::limits_for(data.contents,
                          options.max_rows.empty() ? data.contents.max_rows : options.max_rows),
      ops::check_size(options.threads, "threads", 0, 4096),
      engine::Runner::of(data.folded.program, data.contents.example_sizes), empty, empty, empty});
  if (state_->limits.empty() || !data.device.is_cuda()) return;
  const cuda::BundleScope scope(bundle_of(network));
  const cpu::ThreadCount threads(state_->threads);
  set_arguments(*state_, network::input_layouts(data.contents.graph, state_->limits));
  stage(*state_, std::span(state_->arguments).first(data.inputs.size()), std::nullopt);
  state_->runner->rehearse(request_for(*state_, nullptr));
  state_->on_host.at_least(state_->results.size());
}

Runner::~Runner() = default;
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;

const std::vector<TensorView>& Runner::run(const std::vector<TensorView>& inputs, void* stream) {
  State& state = *state_;
  const Device device = state.network.device();
  check_inputs(state.network, inputs);
  const cpu::ThreadCount threads(state.threads);
  set_arguments(state, inputs);
  check_sizes(state);  // before any memory grows
  if (!device.is_cuda()) return state.outputs = state.runner->run(request_for(state, stream));

  const cuda::Gpu& gpu = cuda::gpu(device);
  const cuda::ContextScope context(gpu, cuda::ContextScope::Green::kept);
  const cuda::BundleScope scope(bundle_of(state.network));
  stage(state, std::span(state.arguments).first(inputs.size()), stream);
  state.outputs = state.runner->run(request_for(state, stream));
  if (std::ranges::any_of(inputs, &Device::is_cuda, &TensorView::device)) return state.outputs;

  const std::vector<TensorView> on_gpu = state.outputs;
  lay_out(state.outputs, state.on_host);
  for (std::size_t i = 0; i < on_gpu.size(); ++i) {
    state.outputs[i].device = Device::cpu();
    cuda::copy(state.outputs[i].data, on_gpu[i].data, bytes_of(on_gpu[i]), stream);
  }
  cuda::copy_and_wait(nullptr, nullptr, 0, stream);
  cuda::raise_bad_value(gpu, stream);
  return state.outputs;
}

std::size_t Runner::device_bytes() const {
  if (!state_->network.device().is_cuda()) return 0;
  return state_->arena.size() + state_->results.size() + state_->staged.size();
}

}  // namespace vicino
