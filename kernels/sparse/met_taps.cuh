// The arithmetic of site_window.hpp, for a window that is known when it is compiled.
#pragma once

#include "sparse/sites.hpp"
#include "tile/window.hpp"

namespace vicino::kernels {

// The taps along one axis that meet a cell of the outputs or of the inputs, and the other side's
// cells that they lead to.
template <Axis axis, bool of_output>
struct MetTaps {
  static constexpr int period = of_output ? 1 : clamp(axis.period(), 1, axis.taps);
  static constexpr int most = ceil_div(axis.taps, period);
  static constexpr int step = of_output ? axis.dilation : -axis.shift();

  int first = of_output ? 0 : axis.taps;
  int cell = 0;  // at the first

  // The tap must meet the cell.
  VICINO_DEVICE static int across(int coordinate, int padding, int tap) {
    constexpr int farthest = (cell_limit + cell_limit / 2) / axis.stride;
    return of_output ? clamp(coordinate, -farthest, farthest) * axis.stride - padding +
                           tap * axis.dilation
                     : (coordinate + padding - tap * axis.dilation) / axis.stride;
  }

  VICINO_DEVICE MetTaps(int coordinate, int padding) {
    VICINO_UNROLL
    for (int tap = 0; tap < period; ++tap) {
      if (!of_output && (coordinate + padding - tap * axis.dilation) % axis.stride != 0) continue;
      first = tap;
      cell = across(coordinate, padding, tap);
    }
  }

  VICINO_DEVICE int tap(int i) const { return first + i * period; }
  VICINO_DEVICE int at(int i) const { return cell + i * step; }
  VICINO_DEVICE bool has(int i) const { return tap(i) < axis.taps; }
  VICINO_DEVICE bool meets(int tap) const { return tap % period == first; }
};

}  // namespace vicino::kernels
