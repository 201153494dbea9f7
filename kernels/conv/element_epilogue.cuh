// A warp group's epilogue for 32 bits and for any strides, straight from the registers. Eight lanes
// have adjacent filters, and four have a row of pixels, so either layout gets runs of eight.
#pragma once

#include "conv/hopper_tiles.cuh"

namespace vicino::kernels {

template <HopperConv config>
class ElementEpilogue {
  using T = Stored<config.layer.output_type()>;

 public:
  VICINO_DEVICE ElementEpilogue(const HopperParams& params, int /*group*/, int first_filter)
      : params_(params.conv),
        filter_(first_filter + HopperSums<config>::row(0)),
        terms_(load_terms<config>(params_, first_filter)) {}

  VICINO_DEVICE void prepare(const Pixel&) const {}
  VICINO_DEVICE void drain() const {}

  VICINO_DEVICE void store(const Pixel& origin, const HopperSums<config>& sums) const {
    constexpr int rows = config.pixels() / strip_width;
    // The compiler cannot move a load above a store, so several rows' residuals are loaded first.
    constexpr int at_once = config.layer.finish.residual ? 4 : 1;
    VICINO_UNROLL
    for (int first = 0; first < rows; first += at_once) {
      Pixel windows[at_once][2];
      T residuals[at_once][4] = {};
      VICINO_UNROLL
      for (int i = 0; i < 4 * at_once; ++i) {
        Pixel& window = windows[i / 4][i % 2];
        window = constant<config>().window(params_.extent, origin, first + i / 4,
                                           lane_id() % 4 * 2 + i % 2);
        if (config.layer.finish.residual && exists(window, i / 2 % 2))
          residuals[i / 4][i % 4] = *in(params_.residual, window, i / 2 % 2);
      }
      VICINO_UNROLL
      for (int i = 0; i < 2 * at_once && first + i / 2 < rows; ++i) {
        const int half = i % 2;
        const auto finished = [&](int pixel) {
          return terms_.finished(half, sums.fragments[0][first + i / 2][2 * half + pixel],
                                 residuals[i / 2][2 * half + pixel]);
        };
        store_pair(windows[i / 2], half, narrow_pair<T>(finished(0), finished(1)));
      }
    }
  }

 private:
  VICINO_DEVICE bool exists(const Pixel& window, int half) const {
    return window.image >= 0 && filter_ + 8 * half < config.layer.filters;
  }

  VICINO_DEVICE T* in(const Image& image, const Pixel& window, int half) const {
    return &constant<config>().layer.template result<T>(image, window, filter_ + 8 * half);
  }

  VICINO_DEVICE void store_pair(const Pixel (&windows)[2], int half, Pack<T, 2> values) const {
    T* first = in(params_.out, windows[0], half);
    T* second = in(params_.out, windows[1], half);
    if (config.layer.outputs == Outputs::strided && exists(windows[1], half) &&
        second == first + 1 && bit_cast<u64>(first) % sizeof(values) == 0) {
      *reinterpret_cast<Pack<T, 2>*>(first) = values;
      return;
    }
    if (exists(windows[0], half)) *first = values.at[0];
    if (exists(windows[1], half)) *second = values.at[1];
  }

  const ConvParams& params_;
  int filter_;
  HopperTerms<config> terms_;
};

}  // namespace vicino::kernels
