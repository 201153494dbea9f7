#include "voxels/sites.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "cuda/stream.hpp"

namespace vicino::ops {

using namespace kernels;

std::string text_of(const Cells& cells) {
  return concat('(', cells[0], ", ", cells[1], ", ", cells[2], ')');
}

std::string text_of(const Site& site) {
  return concat('(', site.cloud, ", ", site.cell[0], ", ", site.cell[1], ", ", site.cell[2], ')');
}

Bounds check_shape(const std::optional<Cells>& shape) {
  if (!shape) return {-cell_limit, {cell_limit, cell_limit, cell_limit}};
  Bounds bounds{};
  for (int axis = 0; axis < 3; ++axis) {
    bounds.end[axis] = check_size((*shape)[axis], "a side of shape", 1, cell_limit);
  }
  return bounds;
}

SiteRows check_sites(const TensorView& sites, const std::optional<Cells>& shape, const char* name) {
  check_tensor(sites, name, sites.device, name);
  if (sites.dtype != DType::int32) fail_type(name, " is ", sites.dtype, "; it must be int32");
  if (sites.rank != 2 || sites.shape[1] != 4) {
    fail_value(name, " has shape ", shape_of(sites), "; it must be (V, 4): cloud, i, j and k");
  }
  return {.data = static_cast<const int*>(sites.data),
          .row_stride = sites.strides[0],
          .column_stride = sites.strides[1],
          .count = check_size(sites.shape[0], "the number of sites", 0, max_rows),
          .bounds = check_shape(shape),
          .dense = sites.strides[0] == 4 && sites.strides[1] == 1 &&
                   std::bit_cast<std::uintptr_t>(sites.data) % 16 == 0};
}

void check_site(const SiteRows& sites, int row, const char* name) {
  const Site site = sites.raw(row);
  const Bounds& bounds = sites.bounds;
  if (site.cloud == -1 || (site.exists() && bounds.holds(site))) return;
  const std::string start = concat(name, '[', row, "] is ", text_of(site));
  if (site.cloud < 0) fail_value(start, "; a cloud is 0 or more, or -1 for padding");
  if (!bounds.is_a_shape()) fail_value(start, "; cells must be within ", cell_limit, " of 0");
  fail_value(start, ", outside the shape ",
             text_of(Cells{bounds.end[0], bounds.end[1], bounds.end[2]}));
}

Strided strided(const TensorView& tensor) {
  const bool has_columns = tensor.rank > 1 && columns_of(tensor) > 1;
  return {tensor.data, tensor.strides[0], has_columns ? tensor.strides[tensor.rank - 1] : 1};
}

TensorView without_batch(TensorView tensor, int rank, const char* name) {
  if (tensor.rank != rank + 1) return tensor;
  auto& shape = tensor.shape;
  auto& strides = tensor.strides;
  if (shape[0] > 1 && shape[1] > 1 && strides[0] != shape[1] * strides[1])
    fail_value(name, " has gaps between its clouds; each must follow the one before in memory");
  strides = {strides[shape[1] > 1 ? 1 : 0], strides[2]};
  shape = {shape[0] * shape[1], shape[2]};
  tensor.rank = rank;
  return tensor;
}

Integers check_labels(const Maybe<TensorView>& labels, const char* name, const TensorView& rows,
                      const char* beside) {
  if (!labels) return {};
  check_integers(*labels, name);
  check_like(*labels, name, per_row(rows, {}, labels->dtype), beside);
  return {labels->data, without_batch(*labels, 1, name).strides[0], labels->dtype == DType::int64};
}

void check_table_size(double lists, int max_points) {
  constexpr double max_entries = 1e11;
  if (lists * std::max(max_points, 1) <= max_entries) return;
  fail_value("max_points is ", max_points, ", for each of ", lists, " lists; the limit is ",
             max_entries, " entries in all");
}

ClearParams::Array cleared(void* data, std::size_t bytes, u32 word) {
  return {data, static_cast<i64>(bytes), word};
}

void add_clearing(Prepared& call, std::size_t bytes,
                  const std::function<ClearParams(const Buffers&)>& arrays_for) {
  call.launch({instantiate("sparse/clear.cuh", site_threads, "ClearParams",
                           {{"clear_arrays", site_threads}})},
              {static_cast<int>(std::min<std::size_t>(bytes / (64 * site_threads) + 1, 1024)),
               site_threads},
              arrays_for);
}

void add_clearing(Prepared& call, std::initializer_list<ClearedOutput> outputs) {
  ClearParams unbound{};
  std::array<int, 2> numbers{};
  std::size_t total = 0;
  for (int i = 0; const auto& [number, word] : outputs) {
    const TensorView& output = call.outputs.at(number);
    numbers.at(i) = number;
    unbound.arrays[i] = cleared(nullptr, element_count(output) * size_of(output.dtype), word);
    total += unbound.arrays[i++].bytes;
  }
  add_clearing(call, total, [=](const Buffers& buffers) {
    ClearParams bound = unbound;
    for (int i = 0; i < 2; ++i) bound.arrays[i].data = buffers.output(numbers[i]);
    return bound;
  });
}

void add_counted_allocation(Prepared& call) {
  call.steps.emplace_back([](Buffers& buffers) {
    int total = 0;
    cuda::copy_and_wait(&total, buffers.output(1), sizeof(total), buffers.execution.stream);
    buffers.outputs[0] = buffers.allocate(total);
  });
}

SiteTable table_for(std::int64_t count, double spread, std::int64_t numbers, u32* slots) {
  const auto size = std::bit_ceil(static_cast<u64>(std::min(spread * count + 1, 0x1p31)));
  return {slots, static_cast<u32>(size - 1), static_cast<u32>(std::bit_ceil<u64>(numbers + 1) - 1)};
}

}  // namespace vicino::ops
