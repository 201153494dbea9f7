// The epilogue of a cluster whose blocks each hold a part of one tile's sums. Every block finishes
// some of the tile's rows of eight pixels, one in each turn. A thread sends its sums to the thread
// of the same number there, which adds the parts in a fixed order.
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
  // Make it before the products, which then hide its loads.
  VICINO_DEVICE SplitEpilogue(const ConvParams& params, const Pixel& origin, int first_filter)
      : out_(static_cast<T*>(params.out.data)), filter_(first_filter + HopperSums<config>::row(0)) {
    const int my_rows = ceil_div(rows - Tiles::part(), config.splits);
    if (threadIdx.x == 0)
      arrived().arrive_expecting(my_rows * (config.splits - 1) * config.sums_row_bytes);
    VICINO_UNROLL
    for (int i = 0; i < 2 * turns; ++i) {
      const int row = i / 2 * config.splits + Tiles::part();
      pixels_[i / 2][i % 2] =
          constant<config>().output_pixel(params.extent, origin, row, lane_id() % 4 * 2 + i % 2);
    }
    for_each_output([&](int turn, int i, int filter, i64 place) {
      if (config.layer.bias) bias_[i / 2] = params.bias.at<T>({}, filter);
      if (config.layer.residual) residual_[turn][i] = static_cast<T*>(params.residual.data)[place];
    });
  }

  VICINO_DEVICE void store(const HopperSums<config>& sums) const {
    wait_for_cluster();
    VICINO_UNROLL
    for (int row = 0; row < rows; ++row) {
      const auto fragment = bit_cast<Fragment>(sums.fragments[0][row]);
      const u32 place = inbox(row / config.splits, Tiles::part());
      if (row % config.splits == Tiles::part()) {
        shared_at<Fragment>(place) = fragment;  // sending is slow, even to oneself
      } else {
        send_to_block(row % config.splits, place, fragment, arrived());
      }
    }

    arrived().wait(0);
    Fragment totals[turns] = {};
    VICINO_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (pixels_[turn][0] < 0) continue;
      VICINO_UNROLL
      for (int part = 0; part < config.splits; ++part) {
        const Fragment fragment = shared_at<Fragment>(inbox(turn, part));
        VICINO_UNROLL
        for (int i = 0; i < 4; ++i) totals[turn].at[i] += fragment.at[i];
      }
    }
    for_each_output([&](int turn, int i, int, i64 place) {
      out_[place] = narrow<T>(finish_sum<config.layer.finish()>(
          totals[turn].at[i], widen(bias_[i / 2]), widen(residual_[turn][i])));
    });
  }

 private:
  VICINO_DEVICE static Barrier arrived() { return Tiles::epilogue_barrier(0); }
  VICINO_DEVICE static u32 inbox(int turn, int part) {
    return dynamic_shared() + config.outputs_at() +
           (turn * config.splits + part) * config.sums_row_bytes + threadIdx.x * sizeof(Fragment);
  }

  // Calls `visit(turn, place in the fragment, filter, place in the output)` for this thread's
  // outputs.
  template <class Visit>
  VICINO_DEVICE void for_each_output(Visit visit) const {
    VICINO_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      VICINO_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int pixel = pixels_[turn][i % 2];
        const int filter = filter_ + i / 2 * 8;
        if (pixel < 0 || filter >= config.layer.filters) continue;
        visit(turn, i, filter, i64{pixel} * config.layer.filters + filter);
      }
    }
  }

  T* out_;
  int filter_;
  int pixels_[turns][2];
  T bias_[2] = {};
  T residual_[turns][4] = {};
};

}  // namespace vicino::kernels
