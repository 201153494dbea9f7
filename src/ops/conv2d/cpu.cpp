#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product_loops.hpp"
#include "ops/conv2d/cpu_depthwise.hpp"
#include "ops/conv2d/cpu_operands.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Computes tiles of a few pixels by a panel of filters.
template <class T, class Out>
class Convolution {
  using Value = Widened<T>;

 public:
  Convolution(const Layer& layer, const ConvParams& params, const ConvLoops& loops,
              PackedWeight& packed)
      : layer_(layer),
        params_(params),
        extent_(params_.extent),
        loops_(loops),
        operands_(layer, params, loops, packed),
        results_(layer, params, slot_of(operands_.panels())) {
    for (int panel = 0; panel < operands_.panels(); ++panel)
      results_.read_bias_and_scale(filters_of(panel), slot_of(panel));
  }

  void run() const {
    const int pixels = extent_.out_pixels();
    const int threads = threads_for(i64{pixels} * operands_.panels() * operands_.depth(), 1 << 15);
    // A task's pixels and one panel of weights stay in the cache together.
    // A shallow layer takes longer strips, since setting one up would cost too large a share.
    const int most_tiles = operands_.depth() <= 64 ? StripInputs<Value>::most_tiles : 16;
    const int strip = loops_.pixels * clamp(pixels / (loops_.pixels * 8 * threads), 1, most_tiles);
    const int strips = ceil_div(pixels, strip);
    // With too few pixels for the threads, tasks also share the filters.
    const int panels =
        ceil_div(operands_.panels(), ceil_div(threads == 1 ? 1 : 2 * threads, strips));
    std::vector<std::optional<Scratch>> of_threads(threads);
    parallel_for(strips * ceil_div(operands_.panels(), panels), threads, [&](int task, int thread) {
      std::optional<Scratch>& scratch = of_threads[thread];
      if (!scratch) scratch = scratch_for(strip);
      const int pixel = task % strips * strip;
      const int panel = task / strips * panels;
      compute(pixel, std::min(strip, pixels - pixel),
              {panel, std::min(panel + panels, operands_.panels())}, *scratch);
    });
  }

 private:
  struct Scratch {
    StripInputs<Value> inputs;
    Buffer<Value> staged;
  };

  Scratch scratch_for(i64 pixels) const {
    return {{Buffer<const Value*>(pixels * operands_.taps() + loops_.pixels),
             Buffer<Value>(pixels * operands_.patch_size())},
            Buffer<Value>(pixels * loops_.panel)};
  }

  i64 slot_of(int panel) const { return i64{panel} * loops_.panel; }

  Run filters_of(int panel) const {
    const int first = operands_.first_filter(panel);
    return {first, first + operands_.filters_in(panel)};
  }

  void compute(int first_pixel, int count, Run panels, Scratch& scratch) const {
    const int rows = loops_.pixels;
    const int tiles = ceil_div(count, rows);
    const i64 tile_inputs = i64{rows} * operands_.taps();
    StripInputs<Value>& inputs = scratch.inputs;
    inputs.run_from.fill(1);
    if (count % rows != 0)
      std::fill_n(&inputs.pointers[(tiles - 1) * tile_inputs], tile_inputs, operands_.zeros());
    for_each_line(extent_, extent_.out_width, {first_pixel, first_pixel + count},
                  [&](int place, const Pixel& first, int pixels) {
                    operands_.point_under(first, pixels, place, inputs);
                  });

    const int line = results_.line_in_place();
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      check_interrupt();
      for (Run part{}; part.end < count;) {
        part.begin = part.end;
        const int first = first_pixel + part.begin;
        const int whole = line == 0 ? 0 : std::min(count - part.begin, line - first % line) / rows;
        if (whole == 0) {
          part.end = line == 0 ? count : std::min(count, part.begin + rows);
          results_.stage({first, first_pixel + part.end}, filters_of(panel), slot_of(panel),
                         scratch.staged.data(), loops_.panel,
                         [&](const Epilogue<Value>& to) { multiply(panel, part, inputs, to); });
          continue;
        }
        part.end += whole * rows;
        const Pixel pixel = Pixel::numbered(first, extent_.out_height, extent_.out_width);
        multiply(panel, part, inputs,
                 results_.in_place(pixel, operands_.first_filter(panel), slot_of(panel)));
      }
    }
  }

  // A part of a strip. The epilogue is that of the part's first pixel.
  void multiply(int panel, Run part, const StripInputs<Value>& inputs,
                const Epilogue<Value>& to) const {
    const int rows = loops_.pixels;
    ConvTile<Value> work = operands_.tile_of(panel);
    TileRun run{1, operands_.advance(), operands_.channels_together(panel)};
    for (int tile = part.begin / rows; tile * rows < part.end; tile += run.tiles) {
      work.inputs = inputs.pointers.data() + i64{tile} * rows * work.taps;
      work.to = to.from(tile * rows - part.begin, 0);
      run.tiles = inputs.run_from[tile];
      if constexpr (same<Value, int>) {
        loops_.multiply_int32(work);
      } else if (operands_.reads_weights_in_place()) {
        multiply_in_place(panel, std::min(rows, part.end - tile * rows), work);
      } else {
        products_.multiply_run(work, run);
      }
    }
  }

  void multiply_in_place(int panel, int pixels, const ConvTile<float>& work) const {
    std::array<float, ProductLoops::most_rows * ProductLoops::widest_panel> sums{};
    for (int first = 0; first < work.filters; first += DotProducts::filters) {
      DotProducts dots{pixels, layer_.channels, work.inputs, {}, &sums[first], loops_.panel};
      for (int f = 0; f < DotProducts::filters; ++f) {
        const int filter = operands_.first_filter(panel) + std::min(first + f, work.filters - 1);
        dots.weights[f] = &params_.weight.template at<float>({filter, 0, 0}, 0);
      }
      products_.dot_products(dots);
    }
    products_.finish(work.to, sums.data(), loops_.panel, pixels, work.filters);
  }

  const Layer& layer_;
  const ConvParams& params_;
  const Extent& extent_;
  const ConvLoops& loops_;
  const ProductLoops& products_ = ProductLoops::beside(loops_);
  Operands<T> operands_;
  Results<Out> results_;
};

// One tap with a stride reads only some pixels. As a view of those, the input is cheaper to copy.
void skip_unread(Axis& axis, int padding, int outputs, int& inputs, i64& stride) {
  if (axis.taps != 1 || padding != 0 || i64{outputs - 1} * axis.stride >= inputs) return;
  stride *= std::exchange(axis.stride, 1);
  inputs = outputs;
}

}  // namespace

void conv2d(const Layer& whole, const ConvParams& all, const VectorLoops& loops,
            PackedWeight* kept) {
  Layer layer = whole;
  ConvParams params = all;
  Extent& extent = params.extent;
  skip_unread(layer.y, extent.pad_top, extent.out_height, extent.height, params.x.strides.y);
  skip_unread(layer.x, extent.pad_left, extent.out_width, extent.width, params.x.strides.x);
  PackedWeight temporary;
  PackedWeight& packed = kept != nullptr ? *kept : temporary;
  with_conv_types(layer.type, [&]<class T, class Out>(T, Out) {
    layer.is_depthwise() ? DepthwiseConvolution<T, Out>(layer, params, *loops.conv, packed).run()
                         : Convolution<T, Out>(layer, params, *loops.conv, packed).run();
  });
}

}  // namespace vicino::cpu
