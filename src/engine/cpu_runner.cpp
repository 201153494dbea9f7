// The CPU runs each node on its true sizes, and frees a value after its last reader. Any number of
// threads may share one runner.
#include <chrono>
#include <mutex>

#include "engine/fingerprint.hpp"
#include "engine/runner.hpp"
#include "engine/walk.hpp"
#include "ops/conv2d/conv2d.hpp"

namespace vicino::engine {
namespace {

// The layers' weights as the vector loops read them. Each is kept while every byte stays the same.
class PackedWeights {
 public:
  std::shared_ptr<cpu::KeptWeights> of(const Node& layer, const TensorView& weight, bool is_fixed) {
    const Key key{is_fixed ? 0 : fingerprint(weight.data, bytes_of(weight)), weight.shape,
                  weight.strides};
    const std::lock_guard lock(mutex_);
    auto& [known, kept] = layers_[layer.outputs[0]];
    if (kept == nullptr || known != key) kept = std::make_shared<cpu::KeptWeights>();
    known = key;
    return kept;
  }

 private:
  using Key = std::tuple<std::uint64_t, decltype(TensorView::shape), decltype(TensorView::shape)>;

  std::mutex mutex_;
  std::map<Value, std::pair<Key, std::shared_ptr<cpu::KeptWeights>>> layers_;
};

class CpuWalk final : Walk {
 public:
  CpuWalk(const Program& program, const Request& request, PackedWeights& packed)
      : Walk(program, program.bind(request.inputs, request.numbers, request.max_rows)),
        request_(request),
        packed_(packed) {}

  std::vector<TensorView> run() {
    program_.check(request_.inputs, symbols_);
    for (std::size_t i = 0; i < request_.inputs.size(); ++i)
      views_[graph_.inputs[i].value.id] = request_.inputs[i];
    visit_all();
    std::vector<TensorView> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const auto& [value, order] : graph_.outputs)
      outputs.push_back(dense(layout_of(value), order));
    const Memory memory = request_.provide(0, outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].data = memory.outputs[i];
      copy(graph_.outputs[i].value, add(outputs[i]));
    }
    return outputs;
  }

 private:
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return cpu::take_block(std::max<std::size_t>(bytes, 1));
  }

  void perform(const Call& call) override {
    const Node& node = *call.node;
    Bindings bindings = bindings_for(call, views_);
    std::shared_ptr<cpu::KeptWeights> kept;
    if (call.entry->has("kept") && program_.uses.is_weight(node.value("weight")))
      kept = packed_.of(node, views_[node.value("weight").id], program_.has_fixed_weights);
    bindings.kept = kept.get();
    const Prepared prepared = call.entry->prepare(*call.entry, node, bindings);
    Buffers buffers{.outputs = place_outputs(call, prepared)};
    const Value first = node.outputs[0];
    buffers.allocate = [&](std::int64_t rows) {
      if (!node.finds) fail_value("the size of its result depends on the data");
      program_.check_size(*node.finds, rows, request_.max_rows);
      set_symbol(*node.finds, rows);
      TensorView found = prepared.outputs.at(0);
      found.shape[0] = rows;
      place(first, dense(found, row_major(found.rank)));
      return views_[first.id].data;
    };
    const auto start = std::chrono::steady_clock::now();
    prepared.run(buffers);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (request_.seconds != nullptr) (*request_.seconds)[node.module] += time.count();
  }

  void count_rows(Value value, int symbol) override {
    place(value, layout_of(value));
    *static_cast<int*>(views_[value.id].data) = static_cast<int>(symbols_.at(symbol));
  }

  const Request& request_;
  PackedWeights& packed_;
};

class CpuRunner final : public Runner {
 public:
  explicit CpuRunner(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::vector<TensorView> run(const Request& request) override {
    return CpuWalk(*program_, request, packed_).run();
  }

 private:
  std::shared_ptr<const Program> program_;
  PackedWeights packed_;
};

}  // namespace

std::unique_ptr<Runner> cpu_runner(std::shared_ptr<const Program> program) {
  return std::make_unique<CpuRunner>(std::move(program));
}

}  // namespace vicino::engine
