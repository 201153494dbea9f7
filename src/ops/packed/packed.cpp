#include "ops/packed/packed.hpp"

#include <numeric>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cuda/stream.hpp"
#include "ops/ball_lists/ball_lists.hpp"

namespace vicino {
namespace {

using namespace kernels;

// A call with no elements in its output would not run.
constexpr std::int64_t unknown_size = 1;

enum Step { check_numbers, find_offsets, write_rows, count_edges, write_edges };

cuda::KernelRef kernel_of(Step step) {
  const cuda::Module& module =
      step <= find_offsets
          ? instantiate("packed/offsets.cuh", packed_threads, "CloudNumbers",
                        {{"check_numbers", packed_threads}, {"find_offsets", packed_threads}})
          : instantiate("packed/neighbours.cuh", packed_threads, "NeighbourRows",
                        {{"write_rows", packed_threads},
                         {"count_edges", packed_threads},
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

}  // namespace

ops::CloudOffsets::CloudOffsets(const TensorView& first, const std::optional<TensorView>& second,
                                std::optional<std::int64_t> clouds)
    : has_second_(second.has_value()), clouds_(clouds) {
  device = first.device;
  job_.sides[0] = table_of(first, second ? "batch_x" : "batch", device);
  if (second) job_.sides[1] = table_of(*second, "batch_y", device);
  outputs = layouts(first, unknown_size);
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
  const auto job_on = [=, given = job_](const Buffers& buffers) {
    CloudNumbers job = given;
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

ops::SizeOffsets::SizeOffsets(const TensorView& first, const TensorView& second, bool are_ends) {
  device = first.device;
  const char* name = are_ends ? "offset" : "a batch's counts";
  job_ = {{table_of(first, name, device), table_of(second, name, device)}, are_ends, nullptr};
  if (first.shape[0] != second.shape[0]) {
    fail_value("the batches have ", first.shape[0], " and ", second.shape[0],
               " clouds; they must be equal");
  }
  outputs = layouts(first);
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
              {1, 32, 2}, [given = job_](const Buffers& buffers) {
                CloudSizes job = given;
                job.offsets = buffers.output<i64>(0);
                return job;
              });
  return call;
}

ops::FillBalls::FillBalls(const TensorView& found, bool marks_empty) {
  device = found.device;
  outputs = {layout(found, found.rank, {}, DType::int32)};
  job_ = {.found = static_cast<const int*>(check_contiguous(found, "the balls", outputs[0])),
          .indices = nullptr,
          .elements = element_count(found),
          .width = check_size(columns_of(found), "nsample", 1, max_rows),
          .marks_empty = marks_empty};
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

ops::BatchRows::BatchRows(const TensorView& indices, const std::optional<TensorView>& squares,
                          const TensorView& point_offsets, const TensorView& query_offsets,
                          const std::optional<EdgeOptions>& edges)
    : lists_edges_(edges.has_value()) {
  device = indices.device;
  job_.queries =
      check_rows(vicino::Clouds::packed(indices, query_offsets), index_names).clouds.batch;
  job_.points = table_of(point_offsets, "point_offsets", device);
  if (job_.points.rows != job_.queries.clouds + 1) {
    fail_value("point_offsets has ", job_.points.rows, " entries, but query_offsets has ",
               job_.queries.clouds + 1);
  }
  job_.points.packed = true;
  job_.points.capacity = max_rows;
  job_.width = check_size(columns_of(indices), "the number of neighbours", 0, max_rows);
  job_.indices =
      static_cast<const int*>(check_contiguous(indices, "indices", layouts(indices, nullptr)[0]));
  if (squares) {
    job_.squares =
        check_contiguous(*squares, "squares", layout(indices, 2, {}, scalar_of(squares->dtype)));
    job_.double_squares = squares->dtype == DType::float64;
  }
  job_.drops_own_row = edges && edges->drops_own_row;
  job_.most = edges ? static_cast<int>(std::clamp<std::int64_t>(edges->most, 0, job_.width)) : 0;
  outputs = layouts(indices, edges ? &unknown_size : nullptr);
}

void ops::BatchRows::on_cpu(Buffers& buffers) const {
  NeighbourRows job = job_;
  const auto for_each_query = [&](auto visit) {
    cpu::parallel_each(job.queries.rows, ceil_div(1 << 14, job.width + 1),
                       [&](int query) { visit(query, job.first_row_for(query)); });
  };
  if (!lists_edges_) {
    return for_each_query([&](int query, int first_row) {
      int* out = buffers.output<int>(0) + i64{query} * job.width;
      for (int slot = 0; slot < job.width; ++slot) out[slot] = job.row_at(query, first_row, slot);
    });
  }
  const cpu::Buffer<i64> offsets(job.queries.rows + 1);
  job.offsets = offsets.data();
  offsets[0] = 0;
  for_each_query([&](int query, int first_row) {
    int count = 0;
    for (int slot = 0; slot < job.width; ++slot) count += job.row_at(query, first_row, slot) >= 0;
    offsets[query + 1] = std::min(count, job.most);
  });
  std::partial_sum(job.offsets, job.offsets + job.queries.rows + 1, job.offsets);
  job.out = buffers.allocate(2 * offsets[job.queries.rows]);
  for_each_query([&](int query, int first_row) {
    for (int slot = 0, number = 0; slot < job.width && number < job.most; ++slot) {
      if (const int row = job.row_at(query, first_row, slot); row >= 0)
        job.write_edge(query, number++, row);
    }
  });
}

Prepared ops::BatchRows::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const int queries = job_.queries.rows;
  const std::size_t offsets = call.reserve(lists_edges_ ? queries + 1 : 0, sizeof(i64));
  const auto offsets_in = [=](const Buffers& buffers) { return buffers.scratch<i64>(offsets); };
  const auto add = [&](Step step) {
    call.launch(kernel_of(step), {ceil_div(queries, packed_threads / 32), packed_threads},
                [=, given = job_](const Buffers& buffers) {
                  NeighbourRows job = given;
                  job.offsets = offsets_in(buffers);
                  job.out = buffers.output(0);
                  return job;
                });
  };
  if (lists_edges_) {
    add(count_edges);
    add_list_allocation(call, queries, 2, offsets_in);
  }
  add(lists_edges_ ? write_edges : write_rows);
  return call;
}

}  // namespace vicino
