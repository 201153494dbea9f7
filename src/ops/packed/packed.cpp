#include "ops/packed/packed.hpp"

#include <numeric>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cuda/stream.hpp"
#include "ops/ball_lists/ball_lists.hpp"

namespace vicino {
namespace {

using namespace kernels;

enum Step { check_numbers, find_offsets, write_rows, count_edges, write_edges };

cuda::KernelRef kernel_of(Step step) {
  const cuda::Module& module =
      step <= find_offsets
          ? instantiate("packed/offsets.cuh", packed_threads, "CloudNumbers",
                        {{"check_numbers", packed_threads}, {"find_offsets", packed_threads}})
          : instantiate("packed/neighbours.cuh", packed_threads, "NeighbourRows",
                        {checking({"write_rows", packed_threads}),
                         checking({"count_edges", packed_threads}),
                         {"write_edges", packed_threads}});
  return {module, step <= find_offsets ? step : step - write_rows};
}

Batch table_of(const TensorView& vector, const char* name, Device device) {
  ops::check_tensor(vector, name, device, "the first argument");
  ops::check_integers(vector, name);
  if (vector.rank != 1)
    fail_value(name, " has shape ", shape_of(vector), "; it must have one axis");
  Batch table{};
  table.table = vector.data;
  table.table_stride = vector.strides[0];
  table.rows = ops::check_size(vector.shape[0], name, 0, ops::max_rows);
  table.wide_table = vector.dtype == DType::int64;
  return table;
}

NeighbourRows check_neighbours(const ops::PackedNeighbours<TensorView>& args, Operator& call) {
  const TensorView& indices = args.indices;
  call.device = indices.device;
  ops::check_integers(indices, "indices");
  if (!args.point_offsets || !args.query_offsets)
    fail_value("a packed batch needs both point_offsets and query_offsets");
  const auto batch_of = [&](const TensorView& rows, const TensorView& offsets, const auto& names) {
    return ops::check_rows(vicino::Clouds::packed(rows, offsets), names, &call).clouds.batch;
  };
  NeighbourRows job{};
  job.points =
      batch_of(ops::stand_in(ops::layout(indices, 0, {args.point_count, 1}, DType::float32)),
               *args.point_offsets, ops::feature_names);
  job.queries = batch_of(indices, *args.query_offsets, ops::index_names);
  if (job.points.clouds != job.queries.clouds) {
    fail_value("point_offsets has ", job.points.clouds + 1, " entries, but query_offsets has ",
               job.queries.clouds + 1);
  }
  job.width =
      ops::check_size(ops::columns_of(indices), "the number of neighbours", 0, ops::max_rows);
  job.indices = ops::check_contiguous(indices, "indices", indices);
  job.wide_indices = indices.dtype == DType::int64;
  if (const auto& squares = args.squares) {
    job.squares = ops::check_contiguous(
        *squares, "squares", ops::layout(indices, 2, {}, ops::scalar_of(squares->dtype)));
    job.double_squares = squares->dtype == DType::float64;
  }
  return job;
}

// The same as NeighbourRows::row_at, but it refuses an index that is out of range.
int checked_row(const NeighbourRows& job, int query, const Cloud& cloud, int slot) {
  const int row = job.row_at(query, cloud, slot);
  if (row < 0) ops::check_index(job.index(query, slot), cloud);
  return row;
}

// Calls `visit(query, its cloud of points)` on the CPU's threads.
template <class Visit>
void for_each_query(const NeighbourRows& job, Visit visit) {
  cpu::parallel_each(job.queries.rows, ceil_div(1 << 14, job.width + 1),
                     [&](int query) { visit(query, job.cloud_for(query)); });
}

// A warp for each query. A list of edges has its offsets at the start of the workspace.
void add_step(Prepared& call, Step step, const NeighbourRows& checked) {
  call.launch(kernel_of(step),
              {ceil_div(checked.queries.rows, packed_threads / 32), packed_threads},
              [checked](const Buffers& buffers) {
                NeighbourRows job = checked;
                job.offsets = buffers.scratch<i64>(0);
                job.out = buffers.output(0);
                job.reporter = buffers.reporter;
                return job;
              });
}

}  // namespace

ops::CloudOffsets::CloudOffsets(const Args<TensorView>& args)
    : has_second_(args.batch_y.has_value()), clouds_(args.batch_size) {
  device = args.batch.device;
  job_.sides[0] = table_of(args.batch, has_second_ ? "batch_x" : "batch", device);
  if (args.batch_y) job_.sides[1] = table_of(*args.batch_y, "batch_y", device);
  outputs = layouts<TensorView>({args.batch});  // it is allocated after the checks
  runs_when_empty = true;
}

int ops::CloudOffsets::finish_checks(const CloudNumbers::Summary (&summaries)[2],
                                     Buffers& buffers) const {
  for (const int side : {0, 1}) {
    if (summaries[side].unsorted == 0) continue;
    fail_value(has_second_ ? std::array{"batch_x", "batch_y"}[side] : "batch",
               " decreases or is negative; it must be sorted, from 0 on");
  }
  const std::int64_t used = std::max({summaries[0].clouds, summaries[1].clouds, i64{1}});
  if (clouds_.value_or(used) < used)
    fail_value("batch_size is ", *clouds_, ", but there are ", used, " clouds");
  const int clouds = check_size(clouds_.value_or(used), "the number of clouds", 1, max_rows);
  buffers.outputs[0] = buffers.allocate(clouds + 1);
  return clouds;
}

void ops::CloudOffsets::on_cpu(Buffers& buffers) const {
  CloudNumbers::Summary summaries[2]{};
  CloudNumbers job = job_;
  job.summaries = summaries;
  for (const int side : {0, 1}) {
    for (int row = 0; row < job.sides[side].rows; ++row) job.check(side, row);
  }
  const int clouds = finish_checks(summaries, buffers);
  job.offsets = buffers.output<i64>(0);
  for (const int side : {0, 1}) {
    for (int cloud = 0; cloud <= clouds; ++cloud) job.find_offset(side, cloud);
  }
}

Prepared ops::CloudOffsets::plan(const Limits& limits) const {
  using Summaries = CloudNumbers::Summary[2];
  Prepared call = blank();
  const std::size_t summaries = call.reserve(1, sizeof(Summaries));
  const auto clouds = std::make_shared<int>();
  const auto job_on = [=, unbound = job_](const Buffers& buffers) {
    CloudNumbers job = unbound;
    job.summaries = buffers.scratch<CloudNumbers::Summary>(summaries);
    job.clouds = *clouds;
    job.offsets = buffers.output<i64>(0);
    return job;
  };
  call.steps.emplace_back([=](Buffers& buffers) {
    cuda::fill(buffers.scratch(summaries), 0, sizeof(Summaries), buffers.execution.stream);
  });
  const int rows = std::max(job_.sides[0].rows, job_.sides[1].rows);
  call.launch(kernel_of(check_numbers), {ceil_div(rows, packed_threads), packed_threads, 2},
              job_on);
  call.steps.emplace_back([=, *this](Buffers& buffers) {
    Summaries found{};
    cuda::copy_and_wait(found, buffers.scratch(summaries), sizeof(found), buffers.execution.stream);
    *clouds = finish_checks(found, buffers);
  });
  call.launch(kernel_of(find_offsets), {limits.multiprocessors, packed_threads, 2}, job_on);
  return call;
}

ops::SizeOffsets::SizeOffsets(const Args<TensorView>& args) {
  const auto& [first, second, are_ends] = args;
  device = first.device;
  const char* name = are_ends ? "offset" : "a batch's counts";
  job_ = {{table_of(first, name, device), table_of(second, name, device)}, are_ends, nullptr};
  if (first.shape[0] != second.shape[0]) {
    fail_value("the batches have ", first.shape[0], " and ", second.shape[0],
               " clouds; they must be equal");
  }
  outputs = layouts(args);
}

void ops::SizeOffsets::on_cpu(Buffers& buffers) const {
  i64* offsets = buffers.output<i64>(0);
  offsets[0] = offsets[1] = 0;
  for (i64 i = 0; i < i64{2} * job_.sides[0].rows; ++i) {
    offsets[i + 2] =
        job_.sides[i % 2].raw_entry(static_cast<int>(i / 2)) + (job_.are_ends ? 0 : offsets[i]);
  }
}

Prepared ops::SizeOffsets::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.launch({instantiate("packed/offsets.cuh", 32, "CloudSizes", {{"sum_sizes", 32}})},
              {1, 32, 2}, [unbound = job_](const Buffers& buffers) {
                CloudSizes job = unbound;
                job.offsets = buffers.output<i64>(0);
                return job;
              });
  return call;
}

ops::FillBalls::FillBalls(const Args<TensorView>& args) {
  const TensorView& found = args.found;
  device = found.device;
  outputs = layouts(args);
  if (!args.out) fail_value("out is missing; fill_balls works in place");
  bind(0, *args.out, "idx");
  job_ = {.found = static_cast<const int*>(check_contiguous(found, "the balls", outputs[0])),
          .indices = nullptr,
          .elements = element_count(found),
          .width = check_size(columns_of(found), "nsample", 1, max_rows),
          .marks_empty = args.marks_empty};
}

BallFilling ops::FillBalls::writing_to(const Buffers& buffers) const {
  BallFilling job = job_;
  job.indices = buffers.output<int>(0);
  return job;
}

void ops::FillBalls::on_cpu(Buffers& buffers) const {
  cpu::parallel_each(job_.elements, 1 << 15, [job = writing_to(buffers)](i64 i) { job.fill(i); });
}

Prepared ops::FillBalls::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.launch({instantiate("packed/fill_balls.cuh", packed_threads, "BallFilling",
                           {{"fill_balls", packed_threads}})},
              {static_cast<int>(ceil_div<i64>(job_.elements, packed_threads)), packed_threads},
              [*this](const Buffers& buffers) { return writing_to(buffers); });
  return call;
}

ops::BatchRows::BatchRows(const Args<TensorView>& args) : job_(check_neighbours(args, *this)) {
  outputs = layouts(args);
}

void ops::BatchRows::on_cpu(Buffers& buffers) const {
  for_each_query(job_, [&](int query, const Cloud& cloud) {
    int* out = buffers.output<int>(0) + i64{query} * job_.width;
    for (int slot = 0; slot < job_.width; ++slot) out[slot] = checked_row(job_, query, cloud, slot);
  });
}

Prepared ops::BatchRows::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  add_step(call, write_rows, job_);
  return call;
}

ops::BatchEdges::BatchEdges(const Args<TensorView>& args)
    : job_(check_neighbours(args.neighbours, *this)) {
  job_.drops_own_row = args.drops_own_row;
  job_.most = static_cast<int>(std::clamp<std::int64_t>(args.most, 0, job_.width));
  outputs = layouts(args);
  runs_when_empty = true;
}

void ops::BatchEdges::on_cpu(Buffers& buffers) const {
  NeighbourRows job = job_;
  const cpu::Buffer<i64> offsets(job.queries.rows + 1);
  job.offsets = offsets.data();
  offsets[0] = 0;
  for_each_query(job, [&](int query, const Cloud& cloud) {
    int count = 0;
    for (int slot = 0; slot < job.width; ++slot) count += checked_row(job, query, cloud, slot) >= 0;
    offsets[query + 1] = std::min(count, job.most);
  });
  std::partial_sum(job.offsets, job.offsets + job.queries.rows + 1, job.offsets);
  job.out = buffers.allocate(offsets[job.queries.rows]);
  for_each_query(job, [&](int query, const Cloud& cloud) {
    for (int slot = 0, number = 0; slot < job.width && number < job.most; ++slot) {
      if (const int row = job.row_at(query, cloud, slot); row >= 0)
        job.write_edge(query, number++, row);
    }
  });
}

Prepared ops::BatchEdges::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  call.reserve(job_.queries.rows + 1, sizeof(i64));
  add_step(call, count_edges, job_);
  add_list_allocation(call, job_.queries.rows,
                      [](const Buffers& buffers) { return buffers.scratch<i64>(0); });
  add_step(call, write_edges, job_);
  return call;
}

}  // namespace vicino
