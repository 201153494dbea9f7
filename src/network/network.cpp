#include "network/network.hpp"

#include <algorithm>
#include <sstream>

#include "cuda/advice.hpp"
#include "cuda/compiler.hpp"
#include "engine/views.hpp"

namespace vicino {
namespace {

using namespace engine;
using network::Contents;

Network::Port port_of(const Graph& graph, Value value, const std::string& name) {
  Network::Port port{name, graph.dtype(value), {}};
  for (const Size size : graph.shape(value))
    port.shape.push_back(graph.constant(size).value_or(-1));
  return port;
}

network::Folded fold(const Contents& contents, Device device, const std::filesystem::path& file) {
  try {
    return {contents, device};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail_value(file, " is damaged: ", error.what());
  }
}

// The GPU's own architecture if the file has it, or else one whose code it runs. Failing that it is
// any other, which can then say what is wrong.
void choose_bundle(Network::Data& data, const std::filesystem::path& file) {
  int best = -1;
  for (const auto& [name, tensor] : data.contents.tensors) {
    if (!name.starts_with(network::kernels_prefix)) continue;
    std::istringstream stream(
        std::string(static_cast<const char*>(tensor.data), engine::bytes_of(tensor)));
    cuda::Bundle bundle = cuda::Bundle::parse(stream, concat(name, " in ", file));
    data.archs.push_back(bundle.arch);
    if (!data.device.is_cuda()) continue;
    const cuda::Gpu& gpu = cuda::gpu(data.device);
    const int merit =
        (gpu.runs_machine_code_of(bundle.arch) ? 1 : 0) + (gpu.code_path == bundle.arch ? 1 : 0);
    if (merit <= best) continue;
    best = merit;
    bundle.is_of_network = true;
    data.bundle = std::move(bundle);
  }
}

void move_to_gpu(Network::Data& data, const std::filesystem::path& file) {
  const cuda::Gpu& gpu = cuda::gpu(data.device);
  const cuda::BundleScope scope(data.bundle ? &*data.bundle : nullptr);
  try {
    cuda::check_usable(gpu);
  } catch (const Error& error) {
    fail_runtime(file, " has no kernels for this GPU",
                 data.bundle ? ": " + data.bundle->mismatch(gpu, cuda::driver_version()) : "", ". ",
                 cuda::advice_to_export(gpu), ". Nor can they be compiled here: ", error.what());
  }
  network::Folded& folded = data.folded;
  const DeviceBuffer& buffer = data.weights_on_gpu.emplace(data.device, folded.bytes);
  buffer.upload(folded.memory.get());
  for (TensorView& weight : folded.weights) {
    const auto offset = static_cast<char*>(weight.data) - static_cast<char*>(folded.memory.get());
    weight.data = static_cast<char*>(buffer.data()) + offset;
    weight.device = data.device;
  }
  folded.memory = nullptr;
}

// The file's memory is freed, once its sample has been copied out.
void keep_only_the_sample(Contents& contents) {
  std::erase_if(contents.tensors, [](const auto& named) {
    return !named.first.starts_with("sample.") && !named.first.starts_with("result.");
  });
  const auto copies = std::make_shared<std::vector<std::vector<char>>>();
  for (auto& [name, tensor] : contents.tensors) {
    const char* start = static_cast<const char*>(tensor.data);
    tensor.data = copies->emplace_back(start, start + engine::bytes_of(tensor)).data();
  }
  contents.memory = copies;
}

}  // namespace

Network Network::load(const std::filesystem::path& file, Device device) {
  Contents contents = network::read(file);
  network::Folded folded = fold(contents, device, file);
  const auto data = std::make_shared<Data>(Data{device, std::move(contents), std::move(folded)});
  choose_bundle(*data, file);
  if (device.is_cuda()) move_to_gpu(*data, file);
  keep_only_the_sample(data->contents);
  const Graph& graph = data->contents.graph;
  for (const auto& [value, is_weight, name] : graph.inputs) {
    if (!is_weight) data->inputs.push_back(port_of(graph, value, name));
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    data->outputs.push_back(port_of(graph, graph.outputs[i].value, data->contents.output_names[i]));
  Network network;
  network.data_ = data;
  return network;
}

const std::vector<Network::Port>& Network::inputs() const { return data_->inputs; }
const std::vector<Network::Port>& Network::outputs() const { return data_->outputs; }
Device Network::device() const { return data_->device; }

std::vector<TensorView> network::input_layouts(const Graph& graph,
                                               std::span<const std::int64_t> symbols) {
  const std::vector<std::int64_t> sizes = evaluate(graph, symbols);
  std::vector<TensorView> layouts;
  for (const Graph::Input& input : graph.inputs) {
    if (input.is_weight) continue;
    std::vector<std::int64_t> shape;
    for (const Size size : graph.shape(input.value)) shape.push_back(sizes[size.id]);
    layouts.emplace_back(nullptr, graph.dtype(input.value), shape);
  }
  return layouts;
}

std::vector<int> network::limited_symbols(const Graph& graph) {
  std::vector<int> symbols;
  const auto add = [&](std::optional<int> symbol) {
    if (symbol && std::ranges::count(symbols, *symbol) == 0) symbols.push_back(*symbol);
  };
  for (const Graph::Input& input : graph.inputs) {
    std::optional<int> last;
    for (const Size size : graph.shape(input.value))
      last = graph.symbol(size) ? graph.symbol(size) : last;
    add(last);
  }
  for (const Node& node : graph.nodes) add(node.finds);
  return symbols;
}

// Any other size that varies, such as a batch's, is limited to the example's.
std::vector<std::int64_t> network::limits_for(const Contents& contents,
                                              const std::vector<std::int64_t>& max_rows) {
  if (max_rows.empty()) return {};
  const std::vector<int> symbols = limited_symbols(contents.graph);
  if (max_rows.size() != 1 && max_rows.size() != symbols.size()) {
    fail_value("max_rows has ", max_rows.size(),
               " numbers; it must have one, or one for each of the ", symbols.size(), " row sets");
  }
  std::vector<std::int64_t> limits = contents.example_sizes;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const int rows = ops::check_size(max_rows[i % max_rows.size()], "max_rows", 1, 1 << 30);
    limits[symbols[i]] = std::min<std::int64_t>(rows, contents.graph.symbols[symbols[i]].most);
  }
  return limits;
}

}  // namespace vicino
