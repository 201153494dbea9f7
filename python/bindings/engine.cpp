// The engine, for `optimize`: a graph to fill in, and a runner on torch's tensors and streams.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cuda/kernel_graph.hpp"
#include "engine/runner.hpp"
#include "operators.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

using namespace engine;

Argument argument_of(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::int_>(object)) return nb::cast<std::int64_t>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  std::vector<Argument> items;
  for (const nb::handle item : object) items.push_back(argument_of(item));
  return items;
}

void bind_graph(nb::module_& module) {
  nb::class_<Size>(module, "Size").def_ro("id", &Size::id);
  nb::class_<Value>(module, "Value").def_ro("id", &Value::id);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("number", [](Graph& self, std::int64_t number) { return self.size(number); })
      .def("symbol",
           [](Graph& self, bool padded) {
             self.symbols.push_back({padded});
             return self.size({Formula::Kind::symbol, std::ssize(self.symbols) - 1});
           })
      .def("formula",
           [](Graph& self, int kind, Size left, Size right) {
             return self.size({static_cast<Formula::Kind>(kind), 0, left, right});
           })
      .def(
          "value",
          [](Graph& self, const std::string& dtype, std::optional<Shape> shape) {
            return self.add_value(dtype_named(dtype), std::move(shape));
          },
          nb::arg(), nb::arg().none())
      .def(
          "node",
          [](Graph& self, std::string op, const nb::dict& arguments, std::vector<Value> outputs,
             std::string from, std::optional<int> finds) {
            Node node{std::move(op), {}, std::move(outputs), std::move(from), finds};
            for (const auto& [name, item] : arguments) {
              if (!item.is_none()) node.arguments[nb::cast<std::string>(name)] = argument_of(item);
            }
            self.nodes.push_back(std::move(node));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("input",
           [](Graph& self, Value value, bool is_weight, std::string name) {
             self.inputs.push_back({value, is_weight, std::move(name)});
           })
      .def("limit",
           [](Graph& self, int symbol, std::int64_t least, std::int64_t most, bool may_be_one) {
             self.symbols.at(symbol).least = least;
             self.symbols.at(symbol).most = most;
             self.symbols.at(symbol).may_be_one = may_be_one;
           })
      .def("integer", [](Graph& self, int symbol) { self.numbers.push_back(symbol); })
      .def("output", [](Graph& self, Value value, std::vector<int> order) {
        self.outputs.push_back({value, std::move(order)});
      });
}

// The memory that the programs of one model work in: a torch tensor for each stream. Nothing in it
// lasts from one run to the next, so runs only need to be queued one at a time.
class Arenas {
 public:
  Arenas() = default;
  Arenas(const Arenas&) = delete;
  Arenas& operator=(const Arenas&) = delete;
  struct OfStream {
    std::mutex mutex;
    Array memory;
  };

  OfStream& of(Device device, void* stream) { return all_[{device.ordinal, stream}]; }

 private:
  std::map<std::pair<int, void*>, OfStream> all_;  // guarded by Python's global lock
};

class Engine {
 public:
  // `fixed` says of each input whether its shape and strides never change.
  Engine(const Graph& graph, int ordinal, std::vector<bool> fixed, std::shared_ptr<Arenas> arenas)
      : program_(std::make_shared<Program>(graph, Device{ordinal})),
        fixed_(std::move(fixed)),
        arenas_(std::move(arenas)) {}

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const Program& program() const { return *program_; }

  void expect(std::vector<std::int64_t> sizes) {
    expected_ = std::move(sizes);
    expected_.resize(program_->graph.symbols.size());
  }

  // Takes the tensors, and then the integers. Returns a list of tensors, or a refusal's message.
  nb::object run(const nb::args& arguments) {
    const Device device = program_->device;
    std::vector<TensorView> inputs = read_inputs(arguments);
    std::vector<std::int64_t> numbers;
    for (std::size_t i = inputs.size(); i < arguments.size(); ++i)
      numbers.push_back(nb::cast<std::int64_t>(arguments[i]));
    const Array like{Array::Kind::torch, arguments[0], inputs.at(0)};
    void* stream = like.view.device.is_cuda() ? torch::current_stream(device) : nullptr;
    // Under the test driver, tensors on the CPU stand for a GPU's.
    if (!like.view.device.is_cuda()) {
      for (TensorView& input : inputs) input.device = device;
    }
    std::unique_ptr<engine::Runner>& runner = runners_[stream];
    if (runner == nullptr) runner = engine::Runner::of(program_, expected_);
    Arenas::OfStream& arena = arenas_->of(device, stream);

    std::vector<Array> results;
    Array temporary;
    const auto provide = [&](std::size_t bytes, std::span<const TensorView> layouts) {
      // A caller's CUDA graph may outlive us, so it gets memory from its own pool.
      const bool is_captured = like.view.device.is_cuda() && cuda::is_capturing(stream);
      const nb::gil_scoped_acquire locked;
      Memory memory{reserve(is_captured ? temporary : arena.memory, like, bytes)};
      results.clear();
      for (const TensorView& layout : layouts)
        memory.outputs.push_back(results.emplace_back(torch::new_tensor(like, layout)).view.data);
      return memory;
    };
    std::vector<TensorView> outputs;
    try {
      const OutsidePython outside;
      std::unique_lock lock(arena.mutex, std::defer_lock);
      if (device.is_cuda()) lock.lock();
      outputs = runner->run({inputs, numbers, stream, provide});
    } catch (const Refusal& refusal) {
      return nb::str(refusal.what());
    }
    nb::list tensors;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorView& view = outputs[i];
      if (view.shape != results[i].view.shape) {
        results[i].object.attr("as_strided_")(tuple_of(sizes_of(view)),
                                              tuple_of(std::span(view.strides).first(view.rank)));
      }
      tensors.append(results[i].object);
    }
    return tensors;
  }

 private:
  // A large model has hundreds of weights, of which only the addresses need reading again.
  std::vector<TensorView> read_inputs(const nb::args& arguments) {
    std::vector<TensorView> inputs = known_;
    inputs.resize(fixed_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const nb::handle tensor = PyTuple_GetItem(arguments.ptr(), static_cast<Py_ssize_t>(i));
      if (!tensor.is_valid()) throw nb::python_error();
      if (fixed_[i] && !known_.empty()) {
        inputs[i].data = torch::data_of(tensor);
      } else {
        if (!torch::is_tensor(tensor)) wrong_type("an input", tensor, "a torch tensor");
        inputs[i] = torch::view_of(tensor, "an input");
      }
    }
    if (known_.empty()) known_ = inputs;
    return inputs;
  }

  // torch frees in the order of the stream, so work that is still queued keeps the old memory.
  static void* reserve(Array& memory, const Array& like, std::size_t bytes) {
    if (bytes == 0) return nullptr;
    constexpr std::size_t alignment = 256;
    const auto needed = static_cast<std::int64_t>(bytes + alignment);
    if (!memory.object.is_valid() || memory.view.shape[0] < needed) {
      memory = {};
      memory = torch::new_tensor(like, {nullptr, DType::uint8, {needed}});
    }
    return std::bit_cast<void*>(
        kernels::round_up(std::bit_cast<std::uintptr_t>(memory.view.data), alignment));
  }

  std::shared_ptr<const Program> program_;
  std::vector<bool> fixed_;
  std::shared_ptr<Arenas> arenas_;
  std::vector<TensorView> known_;
  std::vector<std::int64_t> expected_;  // each symbol's size in the first frame
  std::map<void*, std::unique_ptr<engine::Runner>>
      runners_;  // by stream; guarded by Python's global lock
};

}  // namespace

void bind_engine(nb::module_& module) {
  bind_graph(module);
  nb::class_<Arenas>(module, "Arenas").def(nb::init<>());
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const Graph&, int, std::vector<bool>, std::shared_ptr<Arenas>>())
      .def("expect", &Engine::expect)
      .def("run", &Engine::run)
      .def_prop_ro("operators", [](const Engine& self) { return self.program().operators(); })
      .def_prop_ro("fused", [](const Engine& self) { return self.program().fused; });
  module.def("engine_fields", [](const std::string& op) {
    const OperatorEntry* entry = find_operator(op);
    return entry != nullptr ? entry->fields : std::vector<std::string>();
  });
}

}  // namespace vicino::python
