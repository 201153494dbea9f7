#include "ops/curve_order/curve_order.hpp"

#include <bit>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "vicino/attention.hpp"
#include "voxels/sites.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int digit_bits = 11;

// Calls `visit(share, row)` for each row, with one share of them for each thread.
template <class Visit>
void in_shares(int rows, int shares, Visit visit) {
  cpu::parallel_for(shares, shares, [&](int share, int) {
    const auto end = static_cast<int>(i64{rows} * (share + 1) / shares);
    for (auto row = static_cast<int>(i64{rows} * share / shares); row < end; ++row)
      visit(share, row);
  });
}

// A radix sort, from the lowest digit, which skips the bits that no key uses.
void sort_rows(cpu::Buffer<u64> keys, u64 used_bits, int count, int threads, int* order) {
  cpu::Buffer<u64> next_keys(count);
  const cpu::Buffer<int> spare(count);
  int* rows = order;
  int* next_rows = spare.data();
  for (int row = 0; row < count; ++row) rows[row] = row;
  while (used_bits != 0) {
    const int shift = std::countr_zero(used_bits);
    constexpr u64 mask = (1 << digit_bits) - 1;
    used_bits &= ~(mask << shift);
    std::vector<std::array<int, mask + 1>> cursors(threads);
    in_shares(count, threads, [&](int share, int i) { ++cursors[share][keys[i] >> shift & mask]; });
    int total = 0;
    for (u64 digit = 0; digit <= mask; ++digit) {
      for (auto& cursor : cursors) total += std::exchange(cursor[digit], total);
    }
    in_shares(count, threads, [&](int share, int i) {
      const int place = cursors[share][keys[i] >> shift & mask]++;
      next_keys[place] = keys[i];
      next_rows[place] = rows[i];
    });
    std::swap(keys, next_keys);
    std::swap(rows, next_rows);
  }
  if (rows != order) std::copy_n(rows, count, order);
}

}  // namespace

ops::CurveOrder::CurveOrder(const Args<TensorView>& args)
    : sites(check_sites(args.sites, std::nullopt)),
      curve{args.hilbert, args.transposed, args.lexical} {
  device = args.sites.device;
  outputs = layouts(args);
}

void ops::CurveOrder::on_cpu(Buffers& buffers) const {
  int largest = 0;
  for (int row = 0; row < sites.count; ++row) {
    const Site site = sites.raw(row);
    if (!CurveKind::holds(site)) {
      fail_value("sites[", row, "] is ", text_of(site),
                 ", which is off the curve; cells must be from 0 to 65535, ",
                 "and clouds from 0 to 65534, or -1 for padding");
    }
    largest = std::max(largest, CurveKind::largest_cell(site));
  }
  const int threads = cpu::threads_for(sites.count, 1 << 14);
  cpu::Buffer<u64> keys(sites.count);
  in_shares(sites.count, threads,
            [&](int, int row) { keys[row] = curve.key(sites.raw(row), largest); });
  u64 used_bits = 0;
  for (int row = 0; row < sites.count; ++row) used_bits |= keys[row] ^ keys[0];
  sort_rows(std::move(keys), used_bits, sites.count, threads, buffers.output<int>(0));
}

Prepared ops::CurveOrder::plan(const Limits& /*limits*/) const {
  enum Kernel { find_largest_cell, sort_tiles, merge_runs };
  constexpr int merge_threads = 128;
  const cuda::Module& module = instantiate("attention/curve.cuh", curve_tile, "CurveParams",
                                           {{"find_largest_cell", curve_threads},
                                            {"sort_curve_tiles", curve_threads},
                                            {"merge_curve_runs", merge_threads}});
  Prepared call = blank();
  const int tiles = ceil_div(sites.count, curve_tile);
  const int shares = curve.hilbert ? std::min(tiles, curve_threads) : 0;
  const std::size_t largest = call.reserve(curve_threads, sizeof(int));
  const std::array keys{call.reserve(sites.count, sizeof(u64)),
                        call.reserve(sites.count, sizeof(u64))};
  const std::array rows{call.reserve(sites.count, sizeof(int)),
                        call.reserve(sites.count, sizeof(int))};

  // A pass turns runs of one length into runs of the next.
  const auto params_for = [&](int pass, i64 length, i64 next_length) {
    return [=, sites = sites, curve = curve](const Buffers& buffers) {
      const auto runs = [&](int side) {
        return SortedRuns{buffers.scratch<u64>(keys.at(side)), buffers.scratch<int>(rows.at(side))};
      };
      return CurveParams{.sites = sites,
                         .curve = curve,
                         .largest = buffers.scratch<int>(largest),
                         .shares = shares,
                         .run_length = length,
                         .from = runs(1 - pass % 2),
                         .to = next_length >= sites.count
                                   ? SortedRuns{nullptr, buffers.output<int>(0)}
                                   : runs(pass % 2),
                         .reporter = buffers.reporter};
    };
  };
  if (shares > 0)
    call.launch({module, find_largest_cell}, {shares, curve_threads}, params_for(0, 1, 1));
  call.launch({module, sort_tiles}, {tiles, curve_threads}, params_for(0, 1, curve_tile));
  int pass = 1;
  for (i64 length = curve_tile; length < sites.count; length *= curve_fan_in) {
    call.launch({module, merge_runs}, {ceil_div(sites.count, merge_threads), merge_threads},
                params_for(pass++, length, length * curve_fan_in));
  }
  return call;
}

std::size_t curve_order_workspace_size(const TensorView& sites) {
  return prepare(ops::CurveOrder({sites})).workspace;
}

void curve_order(const TensorView& sites, Curve curve, const TensorView& order,
                 const Execution& execution) {
  const int number = ops::check_choice<int>(curve, Curve::hilbert_transposed, "curve", "Curve");
  ops::CurveOrder call(
      {.sites = sites, .hilbert = curve >= Curve::hilbert, .transposed = number % 2 == 1});
  call.bind(0, order, "order");
  run(call, execution);
}

}  // namespace vicino
