// Some layers equal a simpler one on other views of the same memory.
#include "ops/conv2d/arguments.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

struct Form {
  Layer layer;
  Operands args;
  TensorView out;
  std::array<std::int64_t, 2> before;
};

// A dilation that is as large as the image leaves taps that only ever read padding.
bool drop_idle_taps(Form& form) {
  bool drops = false;
  for (int axis = 0; axis < 2; ++axis) {
    Axis& along = axis == 0 ? form.layer.y : form.layer.x;
    const i64 before = form.before[axis];
    const i64 last_start = (size_from_end(form.out, 2 - axis) - 1) * along.stride - before;
    const i64 first = ceil_div<i64>(std::max<i64>(-last_start, 0), along.dilation);
    const i64 end = std::min<i64>(
        along.taps, ceil_div<i64>(size_from_end(form.args.x, 2 - axis) + before, along.dilation));
    if (end <= first || end - first == along.taps) continue;
    take_every(form.args.weight, axis, first, 1, end - first);
    form.before[axis] -= first * along.dilation;
    along.taps = static_cast<int>(end - first);
    if (along.taps == 1) along.dilation = 1;
    drops = true;
  }
  return drops;
}

// Each `pixels` along a row become the channels of one.
bool merge_pixels(TensorView& images, int pixels) {
  if (images.strides[1] != 1 || images.strides[3] != images.shape[1]) return false;
  images.shape[1] *= pixels;
  images.strides[3] *= pixels;
  images.shape[3] /= pixels;
  return true;
}

// Each `rows` become an image of their own.
bool split_images(TensorView& images, int rows) {
  if (images.shape[2] % rows != 0 ||
      (images.shape[0] > 1 && images.strides[0] != images.shape[2] * images.strides[2]))
    return false;
  images.shape[0] *= images.shape[2] / rows;
  images.strides[0] = rows * images.strides[2];
  images.shape[2] = rows;
  return true;
}

// A vision transformer's first layer takes patches that tile an image of three channels. A row of a
// patch is then whole chunks, which tiles read in place, and no stride is left for TMA to refuse.
bool read_patches_as_rows(Form& form) {
  const Layer layer = form.layer;
  Operands& args = form.args;
  const auto tiles = [](const Axis& axis) {
    return axis.taps == axis.stride && axis.dilation == 1;
  };
  const int chunk = layer.chunk_channels();
  if (!tiles(layer.y) || !tiles(layer.x) || args.padding != Sides{} || layer.groups > 1 ||
      args.x.rank != 4 || layer.channels % chunk == 0 || layer.channels * layer.x.taps % chunk != 0)
    return false;
  form.layer.y.stride = 1;
  form.layer.x = {1, 1, 1};
  return merge_pixels(args.x, layer.x.taps) && merge_pixels(args.weight, layer.x.taps) &&
         split_images(args.x, layer.y.taps) && split_images(form.out, 1) &&
         (!args.residual || split_images(*args.residual, 1));
}

}  // namespace

std::optional<ConvProblem> simpler_problem(const ConvProblem& problem, const Operands& args,
                                           const TensorView& out) {
  if (problem.layer.taps() == 1) return {};
  const Extent& extent = problem.params.extent;
  Form form{problem.layer, args, out, {extent.pad_top, extent.pad_left}};
  if (!drop_idle_taps(form) && !read_patches_as_rows(form)) return {};
  return problem_for(form.layer, form.args, form.out, form.before);
}

}  // namespace vicino::ops
