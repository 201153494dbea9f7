// A program's launches and memory on a GPU, for one set of sizes, strides and capacities.
//
// Operators are prepared twice. The first time their tensors have stand-in addresses, which name a
// buffer and an offset in it: that gives their outputs' layouts and their workspaces. The second
// time they get real ones. When the caller's memory moves, only the steps that touch it are
// prepared again.
#pragma once

#include "cuda/kernel_graph.hpp"
#include "engine/runner.hpp"
#include "engine/schedule.hpp"
#include "engine/walk.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace vicino::engine {

class GpuPlan final : Walk {
 public:
  // The symbols of row sets hold their capacities. The number of rows that a node finds for symbol
  // `s` is written to `needed[s]`, which the host can read. With a survey, it needs no GPU, and
  // cannot run.
  GpuPlan(const Program& program, std::vector<std::int64_t> symbols,
          std::span<const TensorView> inputs, int* needed, Survey* survey = nullptr);

  std::size_t arena_bytes() const { return schedule_->arena_bytes; }
  const std::vector<TensorView>& outputs() const { return outputs_; }
  bool has_run() const { return has_run_; }

  // False if the plan is outdated, because a layer has been tuned since.
  [[nodiscard]] bool move_to(std::span<const TensorView> inputs, const Memory& memory);

  // Both are done once.
  void load_kernels();
  void build_graph(void* stream);

  // `rows` has the true sizes of the inputs' row sets. From the second launch on it is one CUDA
  // graph, if `as_graph`.
  void launch(const Request& request, std::span<const std::int64_t> rows, bool as_graph);

 private:
  struct Buffer {
    std::size_t bytes = 0;
    int input = -1, output = -1;  // which of the caller's it is, if not in the arena
    bool on_weights = false;
    char* address = nullptr;
  };

  struct Step {
    Call call;
    Access access;
    int workspace;  // a buffer
    std::size_t launch_count;
    Prepared prepared;
    std::vector<Launch::Params> params{};  // of each launch that has blocks
    std::vector<const Launch*> launches{};
    int first_node = 0;  // in the CUDA graph
    bool reports_rows = false;
  };

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  void perform(const Call& call) override;
  void count_rows(Value value, int symbol) override;

  void* add_buffer(const Buffer& buffer);
  void place_inputs(std::span<const TensorView> inputs);
  void place_results();
  void report_rows(int* needed);
  void hurry_counts(cuda::KernelGraph& graph) const;
  TensorView moved(Value value) const;
  bool prepare_again(Step& step);
  std::vector<ops::Pointwise> row_set_fills(std::span<const TensorView> inputs,
                                            std::span<const std::int64_t> rows) const;
  const cuda::Gpu& gpu() const { return cuda::gpu(program_.device); }

  Survey* survey_;
  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::optional<Schedule> schedule_;
  std::vector<TensorView> outputs_;
  std::vector<TensorView> real_views_;
  std::vector<std::pair<Value, int>> counts_;  // and their symbols
  std::optional<cuda::KernelGraph> graph_of_launches_;
  bool has_run_ = false;
};

// A kernel may depend on an address up to this remainder.
inline std::size_t misalignment(const TensorView& view) {
  return std::bit_cast<std::uintptr_t>(view.data) % 32;
}

}  // namespace vicino::engine
