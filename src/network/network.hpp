// What is behind Network and Runner.
#pragma once

#include "cuda/bundle.hpp"
#include "engine/runner.hpp"
#include "network/file.hpp"
#include "vicino/device_buffer.hpp"
#include "vicino/network.hpp"

namespace vicino {
namespace network {

// A graph whose weights will not change, with all that depends only on them computed. Its inputs
// are the frame's, and then those results.
struct Folded {
  Folded(const Contents& contents, Device device);

  std::shared_ptr<const engine::Program> program;
  engine::Tally fused;
  std::vector<TensorView> weights;  // on the host, and in the layouts that their layers read
  std::shared_ptr<void> memory;     // of those
  std::size_t bytes = 0;
};

// The frame's inputs at these sizes: contiguous, on the host, and without data.
std::vector<TensorView> input_layouts(const engine::Graph& graph,
                                      std::span<const std::int64_t> symbols);

// The symbols that `max_rows` limits: the row sets, and each input's last axis that varies.
std::vector<int> limited_symbols(const engine::Graph& graph);

// One for each symbol, or none.
std::vector<std::int64_t> limits_for(const Contents& contents,
                                     const std::vector<std::int64_t>& max_rows);

// For any frame, on any GPU of that architecture. It needs no GPU.
cuda::Bundle compile_for(const Contents& contents, int arch,
                         const std::function<void(int, int)>& progress);

struct Sample {
  explicit Sample(const Contents& contents);

  // Empty if these outputs on the host are the stored ones.
  std::string difference(const std::vector<TensorView>& outputs) const;

  const Contents& contents;
  std::vector<TensorView> inputs;
  std::vector<std::shared_ptr<void>> memory;
};

// Of an output's elements, in row-major order, the stored sample keeps every so many.
inline std::int64_t sample_step(std::int64_t elements) { return elements / 2048 * 2 + 1; }

}  // namespace network

struct Network::Data {
  Device device;
  network::Contents contents;  // without the weights and the kernels
  network::Folded folded;
  std::optional<DeviceBuffer> weights_on_gpu{};
  std::optional<cuda::Bundle> bundle{};  // the file's best for the GPU
  std::vector<int> archs{};              // of all its bundles
  std::vector<Port> inputs{}, outputs{};
};

// Memory that only grows.
class Reserve {
 public:
  explicit Reserve(Device device) : device_(device) {}

  void* at_least(std::size_t bytes);
  std::size_t size() const { return size_; }

 private:
  Device device_;
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

struct Runner::State {
  Network network;
  std::vector<std::int64_t> limits;
  int threads;
  std::unique_ptr<engine::Runner> runner;
  Reserve arena, results, staged;   // on the network's device; the last is for inputs from the host
  Reserve on_host{Device::cpu()};   // for outputs
  Reserve gathered{Device::cpu()};  // for an input that is not contiguous
  std::vector<TensorView> arguments{};
  std::vector<TensorView> outputs{};
  std::map<std::string, double>* seconds = nullptr;  // see engine::Request
};

}  // namespace vicino
