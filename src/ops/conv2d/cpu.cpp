#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product_loops.hpp"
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
        operands_(layer, params, loops, packed) {}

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

  Pixel pixel_at(int number) const {
    return Pixel::numbered(number, extent_.out_height, extent_.out_width);
  }

  // Calls `visit(place in the strip, first pixel, pixels)` for each line of `length` pixels that a
  // strip touches.
  template <class Visit>
  void for_each_line(int length, int first_pixel, int count, Visit visit) const {
    for (int done = 0; done < count;) {
      const int pixels = std::min(count - done, length - (first_pixel + done) % length);
      visit(done, pixel_at(first_pixel + done), pixels);
      done += pixels;
    }
  }

  void compute(int first_pixel, int count, Run panels, Scratch& scratch) const {
    const int rows = loops_.pixels;
    const int tiles = ceil_div(count, rows);
    const i64 tile_inputs = i64{rows} * operands_.taps();
    StripInputs<Value>& inputs = scratch.inputs;
    inputs.run_from.fill(1);
    if (count % rows != 0)
      std::fill_n(&inputs.pointers[(tiles - 1) * tile_inputs], tile_inputs, operands_.zeros());
    for_each_line(extent_.out_width, first_pixel, count,
                  [&](int place, const Pixel& first, int pixels) {
                    operands_.point_under(first, pixels, place, inputs);
                  });

    const int line = line_in_place();
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      check_interrupt();
      for (Run part{}; part.end < count;) {
        part.begin = part.end;
        const int first = first_pixel + part.begin;
        const int whole = line == 0 ? 0 : std::min(count - part.begin, line - first % line) / rows;
        if (whole == 0) {
          part.end = line == 0 ? count : std::min(count, part.begin + rows);
          multiply_staged(panel, first_pixel, part, inputs, scratch.staged.data());
          continue;
        }
        part.end += whole * rows;
        const auto in = [&](const Image& image) {
          return &image.at<Value>(pixel_at(first), operands_.first_filter(panel));
        };
        multiply(panel, first_pixel, part, inputs,
                 {layer_.finish.residual ? in(params_.residual) : nullptr, in(params_.out),
                  params_.out.strides.x});
      }
    }
  }

  // Tiles are written in place if they lie within a line of so many pixels. With 0, none is.
  int line_in_place() const {
    const Strides& out = params_.out.strides;
    const Strides& residual = layer_.finish.residual ? params_.residual.strides : out;
    if (!same<Out, Value> || residual.x != out.x) return 0;
    if (layer_.outputs == Outputs::dense) return extent_.out_pixels();
    return out.channel == 1 && residual.channel == 1 ? extent_.out_width : 0;
  }

  void multiply_staged(int panel, int first_pixel, Run part, const StripInputs<Value>& inputs,
                       Value* staged) const {
    const auto exchange = [&](const Image& image, auto visit) {
      const int length = line_length(image.strides, extent_.out_height, extent_.out_width);
      for_each_line(length, first_pixel + part.begin, part.end - part.begin,
                    [&](int place, const Pixel& first, int pixels) {
                      pair_up(&staged[place * loops_.panel], loops_.panel,
                              &image.at<Out>(first, operands_.first_filter(panel)), image.strides,
                              pixels, operands_.filters_in(panel), visit);
                    });
    };
    if (layer_.finish.residual) exchange(params_.residual, from_image);
    multiply(panel, first_pixel, part, inputs,
             {layer_.finish.residual ? staged : nullptr, staged, loops_.panel});
    exchange(params_.out, to_image);
  }

  struct Target {
    const Value* residual;
    Value* out;
    i64 pitch;
  };

  // A part of the strip that starts at `first_pixel`. The target is that of the part's first pixel.
  void multiply(int panel, int first_pixel, Run part, const StripInputs<Value>& inputs,
                Target to) const {
    const int rows = loops_.pixels;
    ConvTile<Value> work = operands_.tile_of(panel);
    work.pitch = to.pitch;
    TileRun run{1, operands_.advance(), operands_.channels_together(panel)};
    for (int tile = part.begin / rows; tile * rows < part.end; tile += run.tiles) {
      const i64 offset = (tile * rows - part.begin) * to.pitch;
      work.inputs = inputs.pointers.data() + i64{tile} * rows * work.taps;
      work.out = to.out + offset;
      if (to.residual != nullptr) work.residual = to.residual + offset;
      run.tiles = inputs.run_from[tile];
      if (work.depthwise && layer_.x.dilation == 1) {
        const bool in_one_row =
            (first_pixel + tile * rows) % extent_.out_width + rows <= extent_.out_width;
        run.across = in_one_row ? layer_.x.taps : 0;
        run.stride = layer_.x.stride;
      }
      if constexpr (same<Value, int>) {
        loops_.multiply_int32(work);
      } else if (operands_.reads_weights_in_place()) {
        multiply_in_place(panel, std::min(rows, part.end - tile * rows), work);
      } else {
        products_.multiply_scaled(work, operands_.scales_of(panel), run);
      }
    }
  }

  void multiply_in_place(int panel, int pixels, const ConvTile<float>& work) const {
    std::array<float, ProductLoops::most_rows * ProductLoops::widest_panel> sums{};
    const int filters = operands_.filters_in(panel);
    for (int first = 0; first < filters; first += DotProducts::filters) {
      DotProducts dots{pixels, layer_.channels, work.inputs, {}, &sums[first], loops_.panel};
      for (int f = 0; f < DotProducts::filters; ++f) {
        const int filter = operands_.first_filter(panel) + std::min(first + f, filters - 1);
        dots.weights[f] = &params_.weight.template at<float>({filter, 0, 0}, 0);
      }
      products_.dot_products(dots);
    }
    products_.finish_tile(work, sums.data(), loops_.panel, operands_.scales_of(panel));
  }

  const Layer& layer_;
  const ConvParams& params_;
  const Extent& extent_;
  const ConvLoops& loops_;
  const ProductLoops& products_ = ProductLoops::beside(loops_);
  Operands<T, Out> operands_;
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
  with_conv_types(layer.type, [&]<class T, class Out>(T, Out) {
    Convolution<T, Out>(layer, params, *loops.conv, kept != nullptr ? *kept : temporary).run();
  });
}

}  // namespace vicino::cpu
