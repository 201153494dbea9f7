// The split-K epilogue: a reduce-scatter through distributed shared memory. Rows of eight pixels
// are dealt to the cluster's blocks. A thread sends its accumulators to the thread of the same
// number in the row's block, which adds the splits in a fixed order.
#pragma once

#include "conv/hopper_tiles.cuh"
#include "ptx/cluster.cuh"

namespace vicino::kernels {

template <HopperConv config>
class SplitEpilogue {
  using T = Stored<config.layer.type>;
  using Tiles = HopperTiles<config>;
  using Fragment = Pack<float, 4>;  // two adjacent pixels, of a filter and of the eighth after it
  static constexpr int rows = config.pixels() / strip_width;
  static constexpr int turns = config.finished_rows();

 public:
  // Construct it before the main loop, which then hides its loads.
  VICINO_DEVICE SplitEpilogue(const ConvParams& params, const Pixel& origin, int first_filter)
      : params_(params), filter_(first_filter + HopperSums<config>::row(0)) {
    const int my_rows = ceil_div(rows - Tiles::split(), config.splits);
    if (threadIdx.x == 0)
      arrived().arrive_expecting(my_rows * (config.splits - 1) * config.sums_row_bytes);
    VICINO_UNROLL
    for (int i = 0; i < 2 * turns; ++i) {
      const int row = i / 2 * config.splits + Tiles::split();
      windows_[i / 2][i % 2] =
          constant<config>().window(params.extent, origin, row, lane_id() % 4 * 2 + i % 2);
    }
    terms_ = load_terms<config>(params, first_filter);
    if constexpr (config.layer.finish.residual)
      for_each_output(params.residual,
                      [&](int turn, int i, T added) { residual_[turn][i] = added; });
  }

  VICINO_DEVICE void store(const HopperSums<config>& sums) const {
    wait_for_cluster();
    VICINO_UNROLL
    for (int row = 0; row < rows; ++row) {
      const auto fragment = bit_cast<Fragment>(sums.fragments[0][row]);
      const u32 place = inbox(row / config.splits, Tiles::split());
      if (row % config.splits == Tiles::split()) {
        shared_at<Fragment>(place) = fragment;  // sending is slow, even to oneself
      } else {
        send_to_block(row % config.splits, place, fragment, arrived());
      }
    }

    arrived().wait(0);
    Fragment totals[turns] = {};
    VICINO_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (windows_[turn][0].image < 0) continue;
      VICINO_UNROLL
      for (int split = 0; split < config.splits; ++split) {
        const Fragment fragment = shared_at<Fragment>(inbox(turn, split));
        VICINO_UNROLL
        for (int i = 0; i < 4; ++i) totals[turn].at[i] += fragment.at[i];
      }
    }
    for_each_output(params_.out, [&](int turn, int i, T& out) {
      out = narrow<T>(terms_.finished(i / 2, totals[turn].at[i], residual_[turn][i]));
    });
  }

 private:
  VICINO_DEVICE static Barrier arrived() { return Tiles::epilogue_barrier(0); }
  VICINO_DEVICE static u32 inbox(int turn, int split) {
    return dynamic_shared() + config.outputs_at() +
           (turn * config.splits + split) * config.sums_row_bytes + threadIdx.x * sizeof(Fragment);
  }

  // Calls `visit(turn, place in the fragment, the image's element)` for this thread's outputs.
  template <class Visit>
  VICINO_DEVICE void for_each_output(const Image& image, Visit visit) const {
    VICINO_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      VICINO_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Pixel& window = windows_[turn][i % 2];
        const int filter = filter_ + i / 2 * 8;
        if (window.image < 0 || filter >= config.layer.filters) continue;
        visit(turn, i, constant<config>().layer.template result<T>(image, window, filter));
      }
    }
  }

  const ConvParams& params_;
  int filter_;
  Pixel windows_[turns][2];
  HopperTerms<config> terms_;
  T residual_[turns][4] = {};
};

}  // namespace vicino::kernels
