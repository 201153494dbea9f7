#include "tune/conv_bench.hpp"

#include <bit>
#include <utility>

#include "conv/verify_params.hpp"
#include "gpu/conv_programs.hpp"
#include "vicino/detail/measure.hpp"

namespace vicino::tune {
namespace {

using namespace kernels;

constexpr std::size_t guard = 1 << 16;  // elements
constexpr unsigned char poison = 0x7f;  // repeated: a NaN, or a number far beyond any sum

const cuda::Kernels& verify_kernels(const Layer& layer, const cuda::Card& card) {
  static cuda::KernelCache<Layer> cache(gpu::verify_program);
  return cache.get(layer, card);
}

}  // namespace

ConvBench::ConvBench(const ConvProblem& like, const cuda::Card& card, std::size_t workspace_size)
    : card_(card),
      scope_(card),
      kernels_(verify_kernels(like.layer, card)),
      problem_(like),
      outputs_(std::size_t{1} * like.params.extent.out_pixels() * like.layer.all_filters()),
      workspace_(like.device, workspace_size),
      expected_(like.device, (outputs_ + 2 * guard) * size_of(like.layer.output_type())),
      result_(like.device, expected_.size()),
      differences_(like.device, sizeof(Differences)) {
  const Layer& layer = problem_.layer;
  ConvParams& params = problem_.params;
  const Extent& extent = params.extent;
  const int filters = layer.all_filters();
  replace(params.x, {extent.images, layer.groups * layer.channels, extent.height, extent.width},
          fill_input);
  replace(params.weight, {filters, layer.channels, layer.y.taps, layer.x.taps}, fill_input);
  if (layer.bias) replace(params.bias, {1, filters, 1, 1}, fill_addend);
  if (layer.residual) {
    replace(params.residual, {extent.images, filters, extent.out_height, extent.out_width},
            fill_addend);
  }

  const std::size_t guard_bytes = guard * size_of(layer.output_type());
  cuda::fill(expected_.data(), poison, expected_.size(), stream_.get());
  params.out.data = static_cast<char*>(expected_.data()) + guard_bytes;
  fill_inputs(false);
  run(plain_conv, nullptr, 0);
  params.out.data = static_cast<char*>(result_.data()) + guard_bytes;
}

void ConvBench::run(Kernel kernel, void* buffer, std::size_t size, unsigned seed) {
  const VerifyParams params{.conv = problem_.params,
                            .buffer = buffer,
                            .expected = expected_.data(),
                            .size = size,
                            .seed = seed,
                            .noise = noise_.value_or(false),
                            .differences = static_cast<Differences*>(differences_.data())};
  cuda::launch(kernels_[kernel], {8 * card_.multiprocessors, verify_threads}, &params, card_,
               stream_.get());
}

void ConvBench::replace(Image& image, std::array<int, 4> sizes, Kernel filler) {
  const Strides& s = image.strides;
  const std::array strides{s.image, s.channel, s.y, s.x};
  const i64 element =
      size_of(filler == fill_input ? problem_.layer.type : problem_.layer.output_type());
  i64 before = 0;
  i64 after = 0;
  for (int axis = 0; axis < 4; ++axis) {
    (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * (sizes[axis] - 1) * element;
  }
  const i64 start =
      round_up<i64>(before, 16) + static_cast<i64>(std::bit_cast<u64>(image.data) % 16);
  const auto size = static_cast<std::size_t>((start + after) / element + 1);
  inputs_.push_back({DeviceBuffer(problem_.device, size * element), filler, size});
  image.data = static_cast<char*>(inputs_.back().buffer.data()) + start;
}

void ConvBench::fill_inputs(bool noise) {
  if (std::exchange(noise_, noise) == noise) return;
  unsigned seed = 0;
  for (const Input& input : inputs_) run(input.filler, input.buffer.data(), input.size, ++seed);
}

std::string ConvBench::describe(std::size_t element) const {
  if (element < guard) return "before the output";
  if (element >= guard + outputs_) return "past the output's end";
  return concat("at element ", element - guard, " in memory order");
}

std::string ConvBench::verify(const Candidate& candidate) {
  fill_inputs(false);
  cuda::fill(result_.data(), poison, result_.size(), stream_.get());
  cuda::fill(workspace_.data(), poison, workspace_.size(), stream_.get());
  cuda::fill(differences_.data(), 0, differences_.size(), stream_.get());
  candidate(problem_, execution());
  run(compare, result_.data(), outputs_ + 2 * guard);
  Differences differences{};
  differences_.download(&differences, stream_.get());
  if (differences.count == 0) return "";
  return concat(differences.count, " wrong of ", outputs_, " elements, the first ",
                describe(~differences.first_inverted));
}

double ConvBench::microseconds(const Candidate& candidate) {
  fill_inputs(true);
  constexpr int calls = 10;
  constexpr double budget = 5e-3;  // seconds; slow kernels get fewer replays
  const auto replay = stream_.record([&] {
    for (int call = 0; call < calls; ++call) candidate(problem_, execution());
  });
  const auto measure = [&] { return detail::time_replay(problem_.device, stream_.get(), replay); };
  return detail::sample_times(measure, 1, 5, budget).median * 1e6 / calls;
}

}  // namespace vicino::tune
