// A call that has been checked and planned. Running, workspace queries, bundles, tuning and the
// Python layer all read this one value.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <variant>
#include <vector>

#include "base/arguments.hpp"
#include "call/description.hpp"
#include "call/instantiate.hpp"
#include "call/limits.hpp"
#include "checks/batches.hpp"
#include "cuda/bad_values.hpp"

namespace vicino {

using ops::max_outputs;

// A batch's lengths or offsets, as one of a call's arguments.
struct BatchTable {
  kernels::BatchChecks::Table values;
  const char* name;
  Device device;
};

// The memory that a call gets only when it runs.
struct Buffers {
  std::array<void*, max_outputs> outputs{};  // null for one that is not wanted
  Execution execution{};
  std::function<void*(std::int64_t)> allocate{};  // the first output, once it is counted

  kernels::Reporter reporter{};  // for bad values, on a GPU

  template <class T = void>
  T* output(int number) const {
    return static_cast<T*>(outputs[number]);
  }

  template <class T = void>
  T* scratch(std::size_t offset) const {
    return reinterpret_cast<T*>(static_cast<char*>(execution.workspace) + offset);
  }
};

struct Launch {
  struct alignas(128) Params {
    std::byte bytes[3968];  // a kernel's parameters may have 4 kB
  };

  cuda::KernelRef kernel;
  cuda::LaunchShape shape;  // with no blocks, it is skipped
  std::function<void(const Buffers&, const kernels::BatchChecks&, Params&)> write_params;
};

// Any other step: a fill, a wait, or on the CPU, the whole operator.
using Action = std::function<void(Buffers&)>;

struct Prepared {
  Device device;
  std::vector<TensorView> outputs{};  // their layouts, and any data that the caller gave
  std::size_t workspace = 0;
  std::vector<std::variant<Launch, Action>> steps{};

  const cuda::Module* standby = nullptr;  // loaded with its own, for later calls of other sizes

  kernels::BatchChecks checks{};  // its reporter gets its word when the call runs

  // Adds an array to the workspace, and returns its offset.
  std::size_t reserve(std::size_t count, std::size_t item_size);

  // `params_for(buffers)` returns the kernel's argument.
  template <class ParamsFor>
  void launch(cuda::KernelRef kernel, const cuda::LaunchShape& shape, const ParamsFor& params_for) {
    const auto write = [params_for](const Buffers& buffers, const kernels::BatchChecks& checks,
                                    Launch::Params& to) {
      using Checked = kernels::Checked<std::remove_cvref_t<decltype(params_for(buffers))>>;
      static_assert(sizeof(Checked) <= sizeof(to));
      new (&to) Checked{params_for(buffers), checks};
    };
    steps.emplace_back(Launch{kernel, shape, write});
  }

  std::vector<const Launch*> launches() const;

  // Those that it will launch or has on standby, and that are not loaded yet.
  std::vector<const cuda::Module*> missing_modules() const;

  // On the outputs that the caller gave.
  Buffers buffers(const Execution& execution) const;

  // A GPU's steps are queued, on its own GPU unless another is named. It throws for a bad value
  // that an earlier call has left there.
  void run(Buffers buffers, const cuda::Gpu* gpu = nullptr) const;
};

// A call whose arguments have been checked: a constructor does that, and lays out the outputs. Each
// operator also has the `Args`, `info` and `layouts` that call/description.hpp explains.
class Operator {
 public:
  Device device;
  std::vector<TensorView> outputs;

  // The constructor checks the values of those on the CPU, even for a call on a GPU. So a caller
  // can have a mistake refused at once, before it copies them there and makes the call again.
  std::vector<BatchTable> tables;

  bool runs_when_empty = false;  // it has work to do even if its outputs have no elements

  // Takes the caller's memory for an output.
  void bind(int output, const TensorView& memory, const char* name) {
    outputs[output].data = ops::check_contiguous(memory, name, outputs[output]);
  }

  bool is_idle() const { return !runs_when_empty && std::ranges::all_of(outputs, is_empty); }

  virtual void on_cpu(Buffers& buffers) const = 0;

  // Needs no GPU. A bundle takes the kernels of a user's idle calls too, so their sizes may be 0.
  virtual Prepared plan(const Limits& limits) const = 0;

  // What calls of this kind need at any size, for bundles. These plans may not suit this call.
  virtual std::vector<Prepared> every_plan(const Limits& limits) const { return {plan(limits)}; }

 protected:
  ~Operator() = default;

  Prepared blank() const { return {device, outputs}; }
};

// Has no steps on the CPU, or if every output is empty. Under `vicino precompile`, it also notes
// the kernels of `every_plan`.
Prepared plan_on_device(const Operator& call, const char* name);

template <class Op>
Prepared prepare(const Op& call) {
  static const int operation = cuda::number_operation(Op::info.name);
  Prepared prepared = plan_on_device(call, Op::info.name);
  prepared.checks.reporter.operation = operation;
  if (!call.device.is_cuda() && !call.is_idle()) {
    prepared.steps.emplace_back([call](Buffers& buffers) { call.on_cpu(buffers); });
  }
  return prepared;
}

// For a call whose outputs are bound.
template <class Op>
void run(const Op& call, const Execution& execution) {
  const Prepared prepared = prepare(call);
  prepared.run(prepared.buffers(execution));
}

}  // namespace vicino
