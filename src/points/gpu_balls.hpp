// Plans a search of balls on a GPU, from sizes, types and strides alone.
#pragma once

#include "points/gpu_sort.hpp"

namespace vicino {

// Everything about a search's kernels that depends on its sizes.
struct BallChoice {
  bool scan;  // instead of a grid; up to three dimensions, it needs a finite radius
  bool many;  // whether there are many queries
  int cap;
  bool spread = false;    // the queries are too few to fill the GPU, so add_spread_scan is faster
  bool sieve = false;     // a scan that skips most points; the batch must not be packed
  bool in_waves = false;  // there are more queries than the GPU takes at once
  int shard_size = 2048;  // candidates for each block, where several pool one ball
  PlannedGate gate{};     // of a grid's kernels
};

bool scan_is_faster(const kernels::SearchParams& params);

// Takes the faster method, unless `scan` forces one.
BallChoice choose_method(const SearchProblem& search, const Limits& limits,
                         std::optional<bool> scan = {});
std::vector<BallChoice> every_method(const SearchProblem& search);

// Adds the sort that a search needs, once, and then a launch for each collector.
class BallPlan {
 public:
  // A plan that `pools` has one collector, of values or winners.
  BallPlan(Prepared& call, const SearchProblem& search, const Limits& limits, BallChoice choice,
           bool pools = false);

  // `tensors_for(buffers)` returns the collector's tensors. With `in_order`, it gets ascending
  // indices.
  template <class TensorsFor>
  void collect(const kernels::CollectorConfig& collector, bool in_order,
               const TensorsFor& tensors_for) const {
    using Tensors = decltype(tensors_for(Buffers{}));
    const kernels::SearchParams& params = search_.params;
    if (choice_.scan) {
      // A few index lists do not repay building the sieve's masks.
      const bool sieves =
          choice_.sieve && (choice_.many || collector.what != kernels::Collect::indices);
      const Kernel scan = sieves ? sieve_kernel(collector) : scan_kernel(collector);
      call_.launch(scan.kernel, scan.shape,
                   [=, slabs = sieves ? slabs() : kernels::GridShape{},
                    each = scan.queries_per_block](const Buffers& buffers) {
                     return kernels::ScanParams<Tensors>{params, tensors_for(buffers), slabs, each};
                   });
      return;
    }
    const Kernel grid = grid_kernel(collector, in_order);
    call_.launch(grid.kernel, grid.shape,
                 [=, access = access_for(grid.queries_per_block),
                  helpers = helpers_for(grid)](const Buffers& buffers) {
                   return kernels::GridParams<Tensors>{params, tensors_for(buffers),
                                                       access(buffers), helpers(buffers)};
                 });
  }

  // In a grid: writes the ragged lists that `collect` left out.
  void list_long(const std::function<kernels::ListTensors(const Buffers&)>& tensors_for) const;

 private:
  bool skips_crowds() const;

  struct Kernel {
    cuda::KernelRef kernel;
    cuda::LaunchShape shape;
    int queries_per_block;
    int helpers = 0;  // blocks at the end of the grid
  };

  Kernel scan_kernel(const kernels::CollectorConfig& collector) const;
  Kernel sieve_kernel(const kernels::CollectorConfig& collector) const;
  kernels::GridShape slabs() const;
  Kernel grid_kernel(kernels::CollectorConfig collector, bool in_order) const;
  std::function<kernels::GridAccess(const Buffers&)> access_for(int queries_per_block) const;
  std::function<kernels::HelperParams(const Buffers&)> helpers_for(const Kernel& grid) const;

  Prepared& call_;
  const SearchProblem& search_;
  int multiprocessors_;
  BallChoice choice_;
  std::optional<SortPlan> sort_;  // none for a scan, or if the grid exists and the queries are few
  std::optional<std::size_t> totals_;  // the helper blocks' memory, if there may be any
};

// Pools balls without a cap or a grid. The collector must be one that splits.
void add_spread_scan(Prepared& call, const SearchProblem& search, const Limits& limits,
                     kernels::CollectorConfig collector,
                     const std::function<kernels::PoolTensors(const Buffers&)>& tensors_for);

// An operator that is one search.
class BallOperator : public Operator {
 public:
  SearchProblem search;

  virtual Prepared plan_as(const Limits& limits, BallChoice choice) const = 0;
  Prepared plan(const Limits& limits) const override {
    return plan_as(limits, choose_method(search, limits));
  }
  std::vector<Prepared> every_plan(const Limits& limits) const override;

 protected:
  ~BallOperator() = default;
};

}  // namespace vicino
