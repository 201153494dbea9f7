// Exported networks: writing the file, and running it on NumPy arrays or torch tensors.
#include "network/network.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "cuda/stream.hpp"
#include "engine/views.hpp"
#include "operators.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

using Sizes = std::vector<std::int64_t>;

nb::bytes network_bytes(const engine::Graph& graph, const nb::dict& about, const nb::dict& tensors,
                        const std::vector<int>& archs,
                        const std::function<void(int, int)>& progress) {
  network::Contents contents{graph,
                             nb::cast<std::vector<std::string>>(about["output_names"]),
                             nb::cast<std::string>(about["structure"]),
                             nb::cast<Sizes>(about["max_rows"]),
                             nb::cast<Sizes>(about["example_sizes"]),
                             nb::cast<Sizes>(about["sample_sizes"])};
  for (const nb::handle item : about["expected"]) {
    const auto [shape, tolerance, hangs_on_choice] =
        nb::cast<std::tuple<Sizes, double, bool>>(item);
    contents.expected.push_back({shape, tolerance, hangs_on_choice});
  }
  for (const nb::handle item : about["conditions"]) {
    const auto [margin, text] = nb::cast<std::tuple<engine::Size, std::string>>(item);
    contents.conditions.push_back({margin, text});
  }
  for (const auto& [name, tensor] : tensors)
    contents.tensors[nb::cast<std::string>(name)] = read_array(tensor, "a weight").view;
  const std::string bytes = [&] {
    const OutsidePython outside;
    engine::tidy(contents.graph);
    network::check(contents);
    network::limits_for(contents, contents.max_rows);
    std::map<int, std::string> bundles;
    for (const int arch : archs)
      bundles[arch] = network::compile_for(contents, arch, progress).bytes();
    for (const auto& [arch, bundle] : bundles)
      contents.tensors[concat(network::kernels_prefix, arch)] = {
          bundle.data(), DType::uint8, {std::ssize(bundle)}};
    return network::bytes_of(contents);
  }();
  return nb::bytes(bytes.data(), bytes.size());
}

nb::list describe(const std::vector<Network::Port>& ports) {
  nb::list all;
  for (const auto& [name, dtype, shape] : ports)
    all.append(nb::make_tuple(name, concat(dtype), shape));
  return all;
}

class Loaded {
 public:
  Loaded(const std::filesystem::path& file, int ordinal) : network(load(file, Device{ordinal})) {}
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;

  // The results are new arrays, of the first input's kind and on its device.
  nb::list run(const nb::list& arguments) {
    std::vector<Array> arrays;
    std::vector<TensorView> inputs;
    for (const nb::handle argument : arguments) {
      const char* name = network.inputs().at(inputs.size()).name.c_str();
      inputs.push_back(arrays.emplace_back(read_array(argument, name)).view);
    }
    const auto on_gpu =
        std::ranges::find_if(arrays, [](const Array& one) { return one.view.device.is_cuda(); });
    const Array& like = on_gpu != arrays.end() ? *on_gpu : arrays.at(0);
    void* stream = Resources(like, 0).execution.stream;
    std::vector<Array> results;
    with_runner(stream, [&](Runner& runner) {
      const std::vector<TensorView>& outputs = runner.run(inputs, stream);
      {
        const nb::gil_scoped_acquire locked;
        for (const TensorView& output : outputs) results.push_back(new_array(like, output));
      }
      for (std::size_t i = 0; i < outputs.size(); ++i) copy(results[i].view, outputs[i], stream);
    });
    nb::list objects;
    for (const Array& result : results) objects.append(result.object);
    return objects;
  }

  // Empty if the stored sample gives the stored results.
  std::string check_sample() {
    std::string difference;
    with_runner(nullptr, [&](Runner& runner) {
      const network::Sample sample(network.data().contents);
      difference = sample.difference(runner.run(sample.inputs));
    });
    return difference;
  }

  // Of each module, on these inputs or else on the sample.
  std::map<std::string, double> seconds(const std::optional<nb::list>& arguments) {
    const network::Sample sample(network.data().contents);
    std::vector<Array> arrays;
    std::vector<TensorView> inputs = arguments ? std::vector<TensorView>() : sample.inputs;
    for (const nb::handle argument : arguments.value_or(nb::list()))
      inputs.push_back(arrays.emplace_back(read_array(argument, "an input")).view);
    std::map<std::string, double> found;
    const OutsidePython outside;
    Runner runner(network);
    for (int turn = 0; turn < 2; ++turn) runner.run(inputs);
    runner.state().seconds = &found;
    runner.run(inputs);
    return found;
  }

  std::size_t runner_bytes() {
    std::size_t bytes = 0;
    with_runner(nullptr, [&](const Runner& runner) { bytes = runner.device_bytes(); });
    return bytes;
  }

  const Network network;

 private:
  struct OfStream {
    std::mutex mutex;
    std::optional<Runner> runner;
  };

  static Network load(const std::filesystem::path& file, Device device) {
    const OutsidePython outside;
    return Network::load(file, device);
  }

  static void copy(const TensorView& to, const TensorView& from, void* stream) {
    if (is_empty(from)) return;
    if (!from.device.is_cuda()) {
      std::memcpy(to.data, from.data, engine::bytes_of(from));
      return;
    }
    const cuda::ContextScope scope(cuda::gpu(from.device), cuda::ContextScope::Green::kept);
    cuda::copy(to.data, from.data, engine::bytes_of(from), stream);
  }

  void with_runner(void* stream, const std::function<void(Runner&)>& work) {
    OfStream& slot = runners_[stream];
    const OutsidePython outside;
    const std::lock_guard lock(slot.mutex);
    work(slot.runner ? *slot.runner : slot.runner.emplace(network));
  }

  std::map<void*, OfStream> runners_;  // guarded by Python's global lock
};

// Each with what it comes from, its rows in the example, and any limit.
nb::list row_sets_of(const Loaded& loaded) {
  const Network::Data& data = loaded.network.data();
  const Sizes limits = network::limits_for(data.contents, data.contents.max_rows);
  nb::list sets;
  for (const int symbol : network::limited_symbols(data.contents.graph)) {
    sets.append(nb::make_tuple(data.folded.program->origin_of(symbol),
                               data.contents.example_sizes[symbol],
                               limits.empty() ? std::nullopt : std::optional(limits[symbol])));
  }
  return sets;
}

}  // namespace

void bind_network(nb::module_& module) {
  using Self = const Loaded&;
  module.def("network_bytes", network_bytes);
  module.def("sample_step", network::sample_step);
  nb::class_<Loaded>(module, "Network")
      .def(nb::init<const std::filesystem::path&, int>())
      .def("run", &Loaded::run)
      .def("check_sample", &Loaded::check_sample)
      .def("seconds", &Loaded::seconds, nb::arg().none())
      .def("runner_bytes", &Loaded::runner_bytes)
      .def_prop_ro("row_sets", row_sets_of)
      .def_prop_ro("inputs", [](Self self) { return describe(self.network.inputs()); })
      .def_prop_ro("outputs", [](Self self) { return describe(self.network.outputs()); })
      .def_prop_ro("structure", [](Self self) { return self.network.data().contents.structure; })
      .def_prop_ro("archs", [](Self self) { return self.network.data().archs; })
      .def_prop_ro("weight_bytes", [](Self self) { return self.network.data().folded.bytes; })
      .def_prop_ro("fused", [](Self self) { return self.network.data().folded.fused; })
      .def_prop_ro("operators",
                   [](Self self) { return self.network.data().folded.program->operators(); });
}

}  // namespace vicino::python
