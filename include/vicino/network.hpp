#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "vicino/tensor.hpp"

namespace vicino {

/// A model that `vicino.export` wrote, with its weights on one device. It never changes, and copies
/// share it, so any number of threads may use one.
class Network {
 public:
  /// An input or an output.
  struct Port {
    std::string name;
    DType dtype;
    std::vector<std::int64_t> shape;  ///< -1 for a size that varies from frame to frame
  };

  /// Throws if the file is missing, cut short, damaged or of a later format, and says which.
  static Network load(const std::filesystem::path& file, Device device = Device::cpu());

  /// In the order of the model's arguments and results, with tuples, lists and dicts flattened.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  Device device() const;

  struct Data;
  const Data& data() const { return *data_; }  ///< not for users

 private:
  std::shared_ptr<const Data> data_;
};

struct RunnerOptions {
  /// Fixes a GPU's memory when the runner is made. It is the most rows that any input or set of
  /// sites may have: one number for all, or one for each of the row sets that `vicino inspect`
  /// lists. If it is empty, the number from `vicino.export` applies. Without that too, the runner
  /// grows as frames need.
  std::vector<std::int64_t> max_rows{};
  int threads = 0;  ///< of the CPU, the caller's included; 0 for OpenMP's setting
};

/// The memory in which a network runs. It serves one thread at a time, and one stream.
class Runner {
 public:
  explicit Runner(const Network& network, const RunnerOptions& options = {});
  ~Runner();
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;

  /// Runs one frame. The outputs are contiguous, and stay valid until the next call.
  ///
  /// A network on a GPU also takes inputs on the host. If all are there, so are the outputs, and
  /// the call waits for them. Otherwise the outputs are on the GPU, and are ready in the order of
  /// `stream`; the call waits only for any numbers of rows that the GPU finds.
  const std::vector<TensorView>& run(const std::vector<TensorView>& inputs, void* stream = nullptr);

  /// The GPU memory that it holds, without the network's weights.
  std::size_t device_bytes() const;

  struct State;
  State& state() { return *state_; }  ///< not for users

 private:
  std::unique_ptr<State> state_;
};

}  // namespace vicino
