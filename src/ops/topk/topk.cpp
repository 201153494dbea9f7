#include "ops/topk/topk.hpp"

#include <bit>

#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "general/topk.hpp"

namespace vicino::ops {

using namespace kernels;

TopK::TopK(const Args<TensorView>& args) : x(args.x), largest(args.largest) {
  device = x.device;
  check_input(x, "x", device);
  axis = check_axis(args.axis, x, "axis");
  length = x.rank == 0 ? 1 : static_cast<int>(x.shape[axis]);
  k = check_size(args.k, "k", int{x.rank == 0}, length);
  TensorView needed = check_shape(sizes_of(x), x.dtype, device);
  needed.shape[axis] = k;
  outputs.assign(2, choose_output({}, needed, x.strides));
  outputs[1].dtype = DType::int64;
  rows = Space(sizes_of(x), std::array{x.strides, outputs[0].strides}, 0, ~(1U << axis));
}

namespace {

// Leaves the best k of a row in `entries`, sorted. When that is full, its worse entries are
// dropped, and the k-th key then turns most others away.
template <Type computed, class Entry>
void find_best(const TopK& op, char* row, Entry* entries, i64 capacity) {
  const Type type = kernel_type(op.x.dtype);
  const i64 stride = op.x.strides[op.axis];
  const bool largest = op.largest;
  Entry* end = entries;
  Entry bound{~0U, ~decltype(Entry::key){}};
  const auto shorten = [&] {
    std::nth_element(entries, entries + op.k - 1, end);
    end = entries + op.k;
    bound = end[-1];
  };
  Stored<computed> block[cpu::block_values];
  for (i64 first = 0; first < op.length; first += cpu::block_values) {
    const int count = static_cast<int>(std::min<i64>(cpu::block_values, op.length - first));
    const auto* values = static_cast<const Stored<computed>*>(cpu::element_loops().read(
        type, {row + first * stride * size_of(type), 1, count, 0, stride}, block));
    for (int i = 0; i < count; ++i) {
      const Entry entry{static_cast<u32>(first + i), sort_key(values[i], largest)};
      *end = entry;
      end += entry < bound;
      if (end == entries + capacity) shorten();
    }
  }
  if (end > entries + op.k) shorten();
  std::sort(entries, end);
}

}  // namespace

void TopK::on_cpu(Buffers& buffers) const {
  if (is_idle()) return;
  const int bytes = size_of(x.dtype);
  const i64 count = rows.count(), step = ceil_div<i64>(1 << 13, length);
  const i64 capacity = std::min<i64>(2 * i64{k} + 16, i64{length} + 1);
  const int threads = cpu::threads_for(count, static_cast<int>(step));
  cpu::with_computed(computed_type(kernel_type(x.dtype)), [&]<Type computed> {
    using Entry = Keyed<SortKey<Stored<computed>>>;
    const cpu::Buffer<Entry> memory(threads * (capacity + 8));
    cpu::parallel_for(static_cast<int>(ceil_div(count, step)), threads, [&](int task, int thread) {
      Entry* entries = &memory[thread * (capacity + 8)];
      for (i64 number = task * step; number < std::min(count, (task + 1) * step); ++number) {
        const Space::Offsets offsets = rows.locate(number);
        char* row = static_cast<char*>(x.data) + offsets[0] * bytes;
        find_best<computed>(*this, row, entries, capacity);
        for (int place = 0; place < k; ++place) {
          const i64 index = entries[place].index,
                    at = offsets[1] + place * outputs[0].strides[axis];
          if (buffers.output(0) != nullptr)
            std::memcpy(buffers.output<char>(0) + at * bytes, row + index * x.strides[axis] * bytes,
                        bytes);
          if (buffers.output(1) != nullptr) buffers.output<i64>(1)[at] = index;
        }
      }
    });
  });
}

Prepared TopK::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const auto& module = instantiate("general/topk.cuh", kernel_type(x.dtype), "TopKParams",
                                   {{"select_best", most_topk_threads},
                                    {"sort_parts", most_topk_threads},
                                    {"merge_parts", merge_threads}});
  TopKParams params{};
  params.x = x.data;
  params.rows = static_cast<u32>(rows.count());
  params.count = length;
  params.k = k;
  params.x_stride = static_cast<int>(x.strides[axis]);
  params.out_stride = static_cast<int>(outputs[0].strides[axis]);
  params.largest = largest;
  rows.fill(params.walk);

  // Launches alternate between two arrays, and none needs more room than the one before it.
  std::array<Maybe<std::size_t>, 2> arrays;
  Maybe<std::size_t> from;
  const auto launch = [&](int entry, i64 blocks, int threads, u32 to_count) {
    Maybe<std::size_t>& array = arrays[call.steps.size() % 2];
    if (to_count > 0 && !array)
      array = call.reserve(u64{params.rows} * to_count, size_of(x.dtype) == 8 ? 16 : 8);
    const Maybe<std::size_t> to = to_count > 0 ? array : std::nullopt;
    params.to_count = to_count;
    call.launch({module, entry}, {static_cast<int>(blocks), threads},
                [params, from, to](const Buffers& buffers) {
                  TopKParams bound = params;
                  bound.values = buffers.output(0);
                  bound.indices = buffers.output<i64>(1);
                  if (from) bound.from = buffers.scratch(*from);
                  if (to) bound.to = buffers.scratch(*to);
                  return bound;
                });
    from = to;
    params.count = to_count;
  };
  const auto cut = [&](u32 part_size) {
    params.part_size = part_size;
    params.parts = Divisor::of(ceil_div(params.count, part_size));
    return i64{params.rows} * params.parts.value;
  };

  constexpr u32 quick_to_sort = 128;
  while (k <= longest_sorted_run &&
         params.count > std::max(quick_to_sort, std::bit_ceil(params.k))) {
    const i64 blocks = cut(ceil_div(params.count, ceil_div<u32>(params.count, most_selected_from)));
    const u32 earlier = params.parts.value - 1;
    launch(0, blocks, round_up(ceil_div<int>(params.part_size, select_items), 32),
           earlier * k + std::min(params.k, params.count - earlier * params.part_size));
  }
  const i64 parts = cut(std::clamp<u32>(std::bit_ceil(params.count), 2, longest_sorted_run));
  const int block_entries =
      std::max<int>(params.part_size, 2 * block_size_for(parts * params.part_size / 2, 512));
  const auto unless_last = [&](u64 sorted) { return sorted >= params.count ? 0 : params.count; };
  launch(1, ceil_div<i64>(parts, block_entries / params.part_size), block_entries / 2,
         unless_last(params.part_size));
  for (; params.count > 0; params.part_size *= 2) {
    launch(2, ceil_div<i64>(i64{params.rows} * params.count, merge_threads), merge_threads,
           unless_last(2 * u64{params.part_size}));
  }
  return call;
}

}  // namespace vicino::ops
