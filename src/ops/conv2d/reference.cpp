#include "conv/plain.hpp"
#include "ops/conv2d/conv2d.hpp"

namespace vicino::reference {

using namespace kernels;

void conv2d(const ConvProblem& problem) {
  const Layer& layer = problem.layer;
  const Extent& extent = problem.params.extent;
  with_conv_types(layer.type, [&]<class T, class Out>(T, Out) {
    for (int pixel = 0; pixel < extent.out_pixels(); ++pixel) {
      const Pixel at = Pixel::numbered(pixel, extent.out_height, extent.out_width);
      for (int filter = 0; filter < layer.all_filters(); ++filter) {
        const auto sum = plain_sum<double, T, Out>(layer, problem.params, at, filter);
        layer.result<Out>(problem.params.out, at, filter) = narrow<Out>(
            activate(layer.finish.activation, static_cast<Widened<Out>>(sum), layer.finish.slope));
      }
    }
  });
}

}  // namespace vicino::reference
