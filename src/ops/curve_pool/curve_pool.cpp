#include "ops/curve_pool/curve_pool.hpp"

#include "cpu/parallel.hpp"
#include "ops/integer_list.hpp"
#include "voxels/sites.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int max_curves = 64;

CoarseSites writing_to(CoarseSites job, const Buffers& buffers) {
  job.coarse = buffers.output<Site>(0);
  job.needed = buffers.output<int>(1);
  job.parents = buffers.output<int>(2);
  job.offsets = buffers.output<int>(3);
  return job;
}

CoarseOrders writing_to(CoarseOrders job, const Buffers& buffers) {
  job.coarse = buffers.output<int>(0);
  return job;
}

template <class Job>
void write_heads(const Job& job, int curve) {
  int heads = 0;
  for (int place = 0; place < job.places(); ++place) {
    const bool head = job.is_head(curve, place);
    job.write(curve, place, heads, head);
    heads += head ? 1 : 0;
  }
  for (int row = heads; job.pads && row < job.capacity; ++row) job.pad(curve, row);
}

template <class Job>
void add_launches(Prepared& call, const cuda::Module& module, const Job& job, int curves) {
  enum Kernel { count_heads, write_heads, sum_heads };
  const int blocks = std::max(ceil_div(job.places(), head_threads), 1);
  const std::size_t totals = call.reserve(i64{blocks} * curves, sizeof(int));
  const auto params = [=](const Buffers& buffers) {
    return HeadParams<Job>{writing_to(job, buffers), buffers.scratch<int>(totals), blocks};
  };
  call.launch({module, count_heads}, {blocks, head_threads, curves}, params);
  if (!job.pads) {
    call.launch({module, sum_heads}, {1, head_threads}, params);
    add_counted_allocation(call);
  }
  const int padding_blocks = job.pads ? ceil_div(job.capacity, head_threads) : 0;
  call.launch({module, write_heads}, {std::max(blocks, padding_blocks), head_threads, curves},
              params);
}

Integers check_one_for_each(const TensorView& list, const char* name, const TensorView& rows,
                            const char* beside) {
  const Integers checked = check_list(list, name, rows.device, beside);
  check_like(list, name, layout(rows, 1, {}, list.dtype), beside);
  return checked;
}

}  // namespace

CurvePool::CurvePool(const Args<TensorView>& args) {
  job = {.sites = check_sites(args.sites, std::nullopt),
         .order = check_one_for_each(args.order, "order", args.sites, "sites"),
         .stride = check_size(args.stride, "stride", 1, cell_limit),
         .clouds = check_size(args.clouds, "clouds", 0, max_rows),
         .capacity = check_size(args.capacity.value_or(max_rows), "capacity", 0, max_rows),
         .pads = args.capacity.has_value()};
  device = args.sites.device;
  outputs = layouts(args);
}

void CurvePool::on_cpu(Buffers& buffers) const {
  int heads = 0;
  for (int place = 0; place < job.places(); ++place) heads += job.is_head(0, place) ? 1 : 0;
  *buffers.output<int>(1) = heads;
  if (!job.pads) buffers.outputs[0] = buffers.allocate(heads);
  write_heads(writing_to(job, buffers), 0);
}

Prepared CurvePool::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const cuda::Module& module = instantiate(
      "attention/curve_pool.cuh", Pooled::sites, "HeadParams<CoarseSites>",
      {{"count_heads", head_threads}, {"write_heads", head_threads}, {"sum_heads", head_threads}});
  add_launches(call, module, job, 1);
  return call;
}

PoolOrders::PoolOrders(const Args<TensorView>& args) {
  const TensorView& orders = args.orders;
  device = orders.device;
  check_tensor(orders, "orders", device, "orders");
  if (orders.dtype != DType::int32) fail_type("orders is ", orders.dtype, "; it must be int32");
  if (orders.rank != 2)
    fail_value("orders has shape ", shape_of(orders), "; it must be (N, curves)");
  job = {.orders = strided(orders),
         .parents = check_one_for_each(args.parents, "parents", orders, "orders"),
         .rows = check_size(orders.shape[0], "the number of rows of orders", 0, max_rows),
         .curves = check_size(orders.shape[1], "the number of curves", 1, max_curves),
         .capacity = check_size(args.count, "count", 0, max_rows)};
  outputs = layouts(args);
}

void PoolOrders::on_cpu(Buffers& buffers) const {
  const CoarseOrders bound = writing_to(job, buffers);
  cpu::parallel_for(job.curves, cpu::threads_for(job.rows, 1 << 13),
                    [&](int curve, int /*thread*/) { write_heads(bound, curve); });
}

Prepared PoolOrders::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const cuda::Module& module =
      instantiate("attention/curve_pool.cuh", Pooled::orders, "HeadParams<CoarseOrders>",
                  {{"count_heads", head_threads}, {"write_heads", head_threads}});
  add_launches(call, module, job, job.curves);
  return call;
}

}  // namespace vicino::ops
