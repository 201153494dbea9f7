// The C++ SparseMap, which finds memory for both calls of a map.
#include "ops/sparse_map/sparse_map.hpp"

namespace vicino {
namespace {

// Places tensors one after another in a workspace, and each call's scratch after those so far.
class Builder {
 public:
  // Without an execution it only measures.
  Builder(const TensorView& sites, const SparseMapOptions& options, const Execution* execution)
      : execution_(execution),
        owns_(!sites.device.is_cuda() ||
              !(options.submanifold || options.capacity || options.output_sites)) {
    map.sites = sites;
    map.shape = options.shape;
    const ops::Windowed<TensorView> window{sites,           options.kernel,   options.stride,
                                           options.padding, options.dilation, options.shape};
    std::optional<TensorView> output_sites = options.output_sites;
    if (output_sites) {
      if (options.submanifold || options.capacity) {
        fail_value("output_sites came with ", options.submanifold ? "submanifold" : "a capacity",
                   "; they say which the outputs are, so leave that out");
      }
      map.sites = *output_sites;
      map.shape = ops::shape_across(window, false);
    } else if (!options.submanifold) {
      const ops::WindowSites call({window, options.capacity});
      const std::vector<TensorView> found = run(prepare(call));
      output_sites = map.sites = found[0];
      map.needed = found[1];
      map.shape = call.shape;
    } else if (options.capacity.value_or(sites.shape[0]) != sites.shape[0]) {
      fail_value("capacity is ", *options.capacity, ", but a submanifold map keeps its ",
                 sites.shape[0], " sites; leave it out");
    }
    const std::vector<TensorView> tables = run(prepare(ops::SitePairs({window, output_sites})));
    map.of_outputs = tables[0];
    map.of_inputs = tables[options.submanifold ? 0 : 1];
    map.submanifold = options.submanifold;
  }

  SparseMap::Data map;
  std::size_t size = 0;

 private:
  void* allocate_owned(Device device, std::size_t bytes) {
    if (!device.is_cuda())
      return std::get<cpu::Block>(map.memory.emplace_back(cpu::take_block(bytes))).get();
    return std::get<DeviceBuffer>(map.memory.emplace_back(DeviceBuffer(device, bytes))).data();
  }

  void* place(Device device, std::size_t bytes) {
    alignas(16) static char nowhere;
    const std::size_t start = used_;
    if (!owns_) size = std::max(size, used_ += kernels::round_up<std::size_t>(bytes, 128));
    if (execution_ == nullptr) return &nowhere;
    return owns_ ? allocate_owned(device, bytes)
                 : static_cast<char*>(execution_->workspace) + start;
  }

  std::vector<TensorView> run(Prepared call) {
    const auto give_memory = [&](TensorView& output) {
      return output.data = place(call.device, element_count(output) * sizeof(int));
    };
    std::ranges::for_each(call.outputs, give_memory);
    const std::size_t kept = used_;
    void* scratch = place(call.device, call.workspace);
    used_ = kept;
    if (execution_ == nullptr) return call.outputs;
    Buffers buffers = call.buffers({execution_->stream, scratch, call.workspace});
    const std::size_t scratch_at = map.memory.size() - 1;
    buffers.allocate = [&](std::int64_t count) {
      call.outputs[0].shape[0] = count;
      return give_memory(call.outputs[0]);
    };
    call.run(buffers);
    // Freeing a GPU's memory waits for the work on it.
    if (owns_) map.memory.erase(map.memory.begin() + scratch_at);
    return call.outputs;
  }

  const Execution* execution_;
  bool owns_;
  std::size_t used_ = 0;
};

}  // namespace

std::size_t SparseMap::storage_size(const TensorView& sites, const SparseMapOptions& options) {
  return Builder(sites, options, nullptr).size;
}

SparseMap::SparseMap(const TensorView& sites, const SparseMapOptions& options,
                     const Execution& execution) {
  ops::check_workspace(execution, storage_size(sites, options));
  data_ = std::make_shared<Data>(Builder(sites, options, &execution).map);
}

TensorView SparseMap::sites() const { return data_->sites; }
std::optional<Cells> SparseMap::shape() const { return data_->shape; }
std::optional<TensorView> SparseMap::needed() const { return data_->needed; }

}  // namespace vicino
