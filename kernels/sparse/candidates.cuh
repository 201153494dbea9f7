// The steps of distinct.hpp for the sites that a window leads to. The window is compiled in, since
// each look at a candidate would otherwise take a dozen divisions.
#pragma once

#include "sparse/distinct.cuh"
#include "sparse/met_taps.cuh"
#include "sparse/schedule.hpp"

namespace vicino::kernels {

template <MapConfig config, bool backwards>
struct FixedWindowCells {
  static constexpr WindowSize size = config.size();
  using Planes = MetTaps<config.a, backwards>;
  using Lines = MetTaps<config.b, backwards>;
  using Taps = MetTaps<config.c, backwards>;

  const Distinct<WindowCells>& job;

  VICINO_DEVICE Site raw(u32 number) const {
    const auto& padding = job.source.window.padding;
    const u32 tap = number % constant<size>().taps();
    const Site input_site = job.source.sites.raw(number / constant<size>().taps());
    return {input_site.cloud,
            {Planes::across(input_site.cell[0], padding[0], tap / (size.b * size.c)),
             Lines::across(input_site.cell[1], padding[1], tap / size.c % size.b),
             Taps::across(input_site.cell[2], padding[2], tap % size.c)}};
  }

  // The row's candidate at the n-th of the taps that may meet it.
  VICINO_DEVICE void insert(int row, u32 n) const {
    const auto& padding = job.source.window.padding;
    const int i = n / (Lines::most * Taps::most), j = n / Taps::most % Lines::most;
    const int k = n % Taps::most;
    const Site input_site = job.source.sites.checked(row);
    const Planes planes(input_site.cell[0], padding[0]);
    const Lines lines(input_site.cell[1], padding[1]);
    const Taps taps(input_site.cell[2], padding[2]);
    const Site site{input_site.cloud, {planes.at(i), lines.at(j), taps.at(k)}};
    const int tap = (planes.tap(i) * size.b + lines.tap(j)) * size.c + taps.tap(k);
    if (input_site.exists() & planes.has(i) & lines.has(j) & taps.has(k) &
        job.source.bounds.holds(site))
      job.insert(*this, row * constant<size>().taps() + tap, site);
  }
};

template <MapConfig config, class Use>
VICINO_DEVICE void with_fixed_window(const Distinct<WindowCells>& job, Use use) {
  follow_previous_kernel();
  const int i = blockIdx.x * site_threads + threadIdx.x;
  if (job.source.window.backwards) {
    use(FixedWindowCells<config, true>{job}, i);
  } else {
    use(FixedWindowCells<config, false>{job}, i);
  }
}

template <MapConfig config>
VICINO_DEVICE void insert_windows(const Distinct<WindowCells>& job) {
  with_fixed_window<config>(job, [&](const auto& cells, int row) {
    if (row < job.source.rows()) cells.insert(row, blockIdx.y);
  });
}

template <MapConfig config>
VICINO_DEVICE void write_windows(const Distinct<WindowCells>& job) {
  with_fixed_window<config>(job, [&](const auto& cells, int i) { write_sites(job, cells, i); });
}

}  // namespace vicino::kernels
