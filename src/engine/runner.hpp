// Runs a program. A runner for a GPU serves one stream, and one thread at a time.
#pragma once

#include <functional>
#include <memory>

#include "engine/program.hpp"

namespace vicino::engine {

// The memory for one run, which the caller owns.
struct Memory {
  void* arena = nullptr;  // aligned to 256 bytes; nothing in it lasts from one run to the next
  std::vector<void*> outputs{};
};

struct Request {
  std::span<const TensorView> inputs;
  std::span<const std::int64_t> numbers{};
  void* stream = nullptr;
  // Gets the arena's bytes and the outputs' layouts. It is called again if a row set overflows.
  std::function<Memory(std::size_t, std::span<const TensorView>)> provide{};
  // A limit for each symbol, or none at all. A GPU takes it for a row set's capacity.
  std::span<const std::int64_t> max_rows{};
  std::map<std::string, double>* seconds = nullptr;  // if given, each module's time is added here
};

class Runner {
 public:
  // `expected` may have each symbol's size in a typical frame, for a GPU's first capacities.
  static std::unique_ptr<Runner> of(std::shared_ptr<const Program> program,
                                    std::span<const std::int64_t> expected = {});
  virtual ~Runner() = default;

  // Returns the outputs. One of a row set may have fewer rows than were provided for it. A GPU's
  // work is only queued, but if nodes find rows, this waits for their numbers.
  virtual std::vector<TensorView> run(const Request& request) = 0;

  // Does all that a first run would, but for the work itself. The inputs' values are not read.
  virtual void rehearse(const Request& /*request*/) {}
};

std::unique_ptr<Runner> cpu_runner(std::shared_ptr<const Program> program);
std::unique_ptr<Runner> gpu_runner(std::shared_ptr<const Program> program,
                                   std::span<const std::int64_t> expected);

inline std::unique_ptr<Runner> Runner::of(std::shared_ptr<const Program> program,
                                          std::span<const std::int64_t> expected) {
  return program->device.is_cuda() ? gpu_runner(std::move(program), expected)
                                   : cpu_runner(std::move(program));
}

}  // namespace vicino::engine
