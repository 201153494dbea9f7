#include <algorithm>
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
    parallel_for(strips * ceil_div(operands_.panels(), panels), threads, [&](int task, int) {
      const int pixel = task % strips * strip;
      const int panel = task / strips * panels;
      compute(pixel, std::min(strip, pixels - pixel),
              {panel, std::min(panel + panels, operands_.panels())});
    });
  }

 private:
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

  void compute(int first_pixel, int count, Run panels) const {
    const int rows = loops_.pixels;
    const int tiles = ceil_div(count, rows);
    const i64 tile_inputs = i64{rows} * operands_.taps();
    StripInputs<Value> inputs{Buffer<const Value*>(tiles * tile_inputs + rows),
                              Buffer<Value>(count * operands_.patch_size())};
    inputs.run_from.fill(1);
    if (count % rows != 0)
      std::fill_n(&inputs.pointers[(tiles - 1) * tile_inputs], tile_inputs, operands_.zeros());
    for_each_line(extent_.out_width, first_pixel, count,
                  [&](int place, const Pixel& first, int pixels) {
                    operands_.point_under(first, pixels, place, inputs);
                  });

    const i64 pitch = params_.out.strides.x;
    const bool in_place = same<Out, Value> && layer_.outputs == Outputs::dense &&
                          (!layer_.finish.residual || params_.residual.strides.x == pitch) &&
                          count % rows == 0;
    // For results that cannot be written in place.
    const Buffer<Value> staged(in_place ? 0 : tiles * rows * loops_.panel);
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      check_interrupt();
      const int filter = operands_.first_filter(panel);
      const int filters = operands_.filters_in(panel);
      if (in_place) {
        const auto in = [&](const Image& image) {
          return &image.at<Value>(pixel_at(first_pixel), filter);
        };
        multiply(panel, count, inputs, layer_.finish.residual ? in(params_.residual) : nullptr,
                 in(params_.out), pitch);
        continue;
      }
      const auto exchange = [&](const Image& image, auto visit) {
        const int length = line_length(image.strides, extent_.out_height, extent_.out_width);
        for_each_line(length, first_pixel, count, [&](int place, const Pixel& first, int pixels) {
          pair_up(&staged[place * loops_.panel], loops_.panel, &image.at<Out>(first, filter),
                  image.strides, pixels, filters, visit);
        });
      };
      if (layer_.finish.residual) exchange(params_.residual, from_image);
      multiply(panel, count, inputs, layer_.finish.residual ? staged.data() : nullptr,
               staged.data(), loops_.panel);
      exchange(params_.out, to_image);
    }
  }

  void multiply(int panel, int count, const StripInputs<Value>& inputs, const Value* residual,
                Value* out, i64 pitch) const {
    ConvTile<Value> work = operands_.tile_of(panel);
    work.pitch = pitch;
    const int together = operands_.channels_together(panel);
    for (int tile = 0; tile * loops_.pixels < count; tile += inputs.run_from[tile]) {
      work.inputs = inputs.pointers.data() + i64{tile} * loops_.pixels * work.taps;
      work.out = out + tile * loops_.pixels * pitch;
      if (residual != nullptr) work.residual = residual + tile * loops_.pixels * pitch;
      if constexpr (same<Value, int>) {
        loops_.multiply_int32(work);
      } else if (operands_.reads_weights_in_place()) {
        multiply_in_place(panel, std::min(loops_.pixels, count - tile * loops_.pixels), work);
      } else {
        products_.multiply_scaled(work, operands_.scales_of(panel),
                                  {inputs.run_from[tile], operands_.advance(), together});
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
