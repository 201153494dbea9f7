// Finding the distinct sites of a source, on each back end.
#pragma once

#include "call/prepared.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cuda/stream.hpp"
#include "sparse/distinct.hpp"
#include "sparse/merge.hpp"
#include "voxels/sites.hpp"

namespace vicino {
namespace cpu {

// DistinctSites on one thread.
void distinct_in_order(const kernels::PointCells& source, std::optional<int> capacity,
                       Buffers& buffers);
void distinct_in_order(const kernels::CoarseCells& source, std::optional<int> capacity,
                       Buffers& buffers);

}  // namespace cpu

// Its outputs are the sites, the number that is needed and, if each row has one, its site.
template <class Source>
struct DistinctSites {
  Source source;
  std::int64_t candidates;
  std::int64_t most;            // distinct ones
  std::optional<int> capacity;  // without one, the sites are allocated once they are counted

  void on_cpu(Buffers& buffers) const {
    if constexpr (Source::one_for_each_row) {
      // A table that threads share takes several times the work of one that is filled in order.
      constexpr int least_threads = 8;
      if (cpu::threads_for(source.rows(), 1 << 15) < least_threads)
        return cpu::distinct_in_order(source, capacity, buffers);
    }
    on_threads(buffers);
  }

  void on_threads(Buffers& buffers) const {
    const cpu::Buffer<kernels::u32> table(slots());
    const cpu::Buffer<kernels::u32> firsts(words());
    const cpu::Buffer<int> before(words());
    cpu::fill(table.data(), 0xff, slots() * sizeof(kernels::u32));
    cpu::fill(firsts.data(), 0, words() * sizeof(kernels::u32));
    auto job = job_on(buffers, table.data(), firsts.data(), before.data());
    if (job.site_of_row != nullptr) std::fill_n(job.site_of_row, source.rows(), -1);
    cpu::parallel_each(kernels::ceil_div(source.rows(), strip), 1,
                       [job](int task) { insert_strip(job, task * strip); });
    int total = 0;
    for (int word = 0; word < job.words; ++word) {
      before[word] = std::exchange(total, total + kernels::count_bits(firsts[word]));
    }
    *job.needed = total;
    if (!capacity) job.sites = static_cast<kernels::Site*>(buffers.allocate(total));
    cpu::parallel_each(job.words, 1024, [job](int word) { job.write(job.source, word); });
    if (job.site_of_row != nullptr)
      cpu::parallel_each(source.rows(), 8192, [job](int row) { job.assign(row); });
    for (int row = total; row < capacity.value_or(0); ++row)
      job.sites[row] = kernels::Site::padding();
  }

  // The module starts with the kernels that insert, count and write. A row has up to `each`
  // candidates.
  void add_to(Prepared& call, const cuda::Module& module, int each) const {
    using namespace kernels;
    const std::size_t table = call.reserve(slots(), sizeof(u32));
    const std::size_t firsts = call.reserve(words(), sizeof(u32));
    const int counting_blocks = ceil_div(words(), count_threads);
    const std::size_t totals = call.reserve(counting_blocks, sizeof(int));
    const std::size_t before = call.reserve(words(), sizeof(int));
    const auto job = [=, *this](const Buffers& buffers) {
      auto bound = job_on(buffers, buffers.scratch<u32>(table), buffers.scratch<u32>(firsts),
                          buffers.scratch<int>(before));
      bound.totals = buffers.scratch<int>(totals);
      bound.reporter = buffers.reporter;
      return bound;
    };
    ops::add_clearing(call, before - table, [=](const Buffers& buffers) {
      return ClearParams{{ops::cleared(buffers.scratch(table), firsts - table, SiteTable::vacant),
                          ops::cleared(buffers.scratch(firsts), before - firsts, 0)}};
    });
    call.launch({module, 0}, {ceil_div(source.rows(), site_threads), site_threads, each}, job);
    call.launch({module, 1}, {counting_blocks, count_threads}, job);
    if (!capacity) ops::add_counted_allocation(call);
    const int assigned = Source::one_for_each_row ? source.rows() : 0;
    const int items = std::max({4 * words(), assigned, capacity.value_or(0)});
    call.launch({module, 2}, {ceil_div(items, site_threads), site_threads}, job);
  }

 private:
  static constexpr int strip = 1024;  // rows

  // An atomic operation waits for memory alone, so each slot is fetched some candidates ahead.
  static void insert_strip(const kernels::Distinct<Source>& job, int first) {
    constexpr unsigned ahead = 16;
    std::array<std::pair<kernels::u32, kernels::Site>, ahead> waiting;
    unsigned seen = 0;
    const auto insert = [&](unsigned i) {
      job.insert(job.source, waiting[i % ahead].first, waiting[i % ahead].second);
    };
    for (int row = first; row < std::min(first + strip, job.source.rows()); ++row) {
      job.source.for_each(row, [&](kernels::u32 number, const kernels::Site& site) {
        __builtin_prefetch(job.table.slots + job.table.first_probe(site).slot, 1);
        if (seen >= ahead) insert(seen);
        waiting[seen++ % ahead] = {number, site};
      });
    }
    for (unsigned i = seen - std::min(seen, ahead); i < seen; ++i) insert(i);
  }

  // Most sources have far fewer sites than they might.
  kernels::SiteTable table_on(kernels::u32* memory) const {
    return ops::table_for(most, Source::one_for_each_row ? 2 : 1.125, candidates, memory);
  }
  std::size_t slots() const { return table_on(nullptr).size(); }
  int words() const { return static_cast<int>(candidates / 32 + 1); }

  kernels::Distinct<Source> job_on(const Buffers& buffers, kernels::u32* table,
                                   kernels::u32* firsts, int* before) const {
    return {.source = source,
            .table = table_on(table),
            .firsts = firsts,
            .before = before,
            .words = words(),
            .needed = buffers.output<int>(1),
            .sites = buffers.output<kernels::Site>(0),
            .capacity = capacity.value_or(kernels::no_index),
            .padded = capacity.has_value(),
            .site_of_row = buffers.output<int>(2)};
  }
};

namespace ops {

inline void bind_voxels(Operator& call, const VoxelOutputs& outputs) {
  call.bind(0, outputs.sites, "outputs.sites");
  call.bind(1, outputs.needed, "outputs.needed");
  call.bind(2, outputs.voxel_of_point, "outputs.voxel_of_point");
}

}  // namespace ops
}  // namespace vicino
