// Which sites a window joins. As in conv3d, tap t of output cell o reads the input cell
//
//   x = o * stride - padding + t * dilation
//
// Divide x + padding, and t * dilation, by the stride. The tap meets x only if the remainders are
// equal, and then o is the difference of the quotients. So a site is divided once for all its taps.
#pragma once

#include "sparse/sites.hpp"

namespace vicino::kernels {

inline constexpr int max_side = 32;       // a block that links sites has a warp for each plane
inline constexpr int max_taps = 4096;     // kernels keep a few bytes of shared memory for each
inline constexpr int max_step = 1 << 16;  // of strides, padding and dilation

// Of a site or a tap.
struct Divided {
  Site quotient;
  int remainder[3];
};

struct SiteWindow {
  int size[3];
  int stride[3];
  int padding[3];
  bool backwards;  // from an output to the inputs that it would read, with every remainder 0
  int period[3];   // between the taps that meet one site
  int steps[3][max_side];  // what each tap adds to a site's quotient
  int remainders[3][max_side];

  VICINO_INLINE void set_dilation(int axis, int dilation) {
    for (int tap = 0; tap < size[axis]; ++tap) {
      steps[axis][tap] = backwards ? tap * dilation : -(tap * dilation / stride[axis]);
      remainders[axis][tap] = backwards ? 0 : tap * dilation % stride[axis];
    }
    for (period[axis] = 1; period[axis] < size[axis] && remainders[axis][period[axis]] != 0;)
      ++period[axis];
  }

  VICINO_INLINE int taps() const { return size[0] * size[1] * size[2]; }

  // The most taps that meet one site.
  VICINO_INLINE int most_met() const {
    return ceil_div(size[0], period[0]) * ceil_div(size[1], period[1]) *
           ceil_div(size[2], period[2]);
  }

  VICINO_INLINE Divided tap(u32 number) const {
    const u32 line = number / size[2];
    const u32 a = line / size[1];
    const u32 b = line - a * size[1];
    const u32 c = number - line * size[2];
    return {{0, {steps[0][a], steps[1][b], steps[2][c]}},
            {remainders[0][a], remainders[1][b], remainders[2][c]}};
  }

  VICINO_INLINE Divided divide(const Site& site) const {
    Divided parts{site, {}};
    VICINO_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      int& cell = parts.quotient.cell[axis];
      if (backwards) {
        constexpr i64 outside = cell_limit + cell_limit / 2;
        cell = static_cast<int>(clamp(i64{cell} * stride[axis] - padding[axis], -outside, outside));
      } else {
        const int moved = cell + padding[axis];
        cell = divide_cell(moved, stride[axis]);
        parts.remainder[axis] = moved - cell * stride[axis];
      }
    }
    return parts;
  }

  // Calls `visit(tap, other)` for each site that a tap joins to this one, in bounds or not.
  template <class Visit>
  VICINO_INLINE void for_each(const Site& site, Visit visit) const {
    const Divided divided = divide(site);
    const int first_b = first_met(divided, 1);
    const int first_c = first_met(divided, 2);
    for (int a = first_met(divided, 0); a < size[0]; a += period[0]) {
      for (int b = first_b; b < size[1]; b += period[1]) {
        for (int c = first_c; c < size[2]; c += period[2]) {
          visit((a * size[1] + b) * size[2] + c,
                divided.quotient.plus({0, {steps[0][a], steps[1][b], steps[2][c]}}));
        }
      }
    }
  }

  // Past the window, if none does.
  VICINO_INLINE int first_met(const Divided& divided, int axis) const {
    int first = size[axis];
    for (int tap = 0; tap < period[axis]; ++tap)
      first = remainders[axis][tap] == divided.remainder[axis] ? tap : first;
    return first;
  }
};

}  // namespace vicino::kernels
