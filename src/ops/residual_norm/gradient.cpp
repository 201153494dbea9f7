#include "ops/residual_norm/gradient.hpp"

#include <bit>
#include <climits>
#include <cmath>

#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/product_type.hpp"
#include "ops/residual_norm/residual_norm.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

NormGradientParams with_outputs(NormGradientParams params, const Buffers& buffers) {
  params.of_residual = buffers.output(0);
  params.of_x = buffers.output(1);
  params.totals = buffers.output<float>(2);
  return params;
}

// One thread's work on the CPU, a row at a time in float32.
class CpuRows {
 public:
  CpuRows(const NormGradientConfig& config, const NormGradientParams& params, float* sums)
      : config_(config), params_(params), sums_(sums) {
    read(config.wide, params.next_weight, 0, next_weight_);
    if (config.norms_x) read(config.wide, params.weight, 0, weight_);
  }

  void add(int row) {
    read(config_.narrow, params_.of_normed, row, gradient_);
    read(config_.wide, params_.sum, row, x_);
    through_norm(next_weight_, params_.next_epsilon, RowSum::of_next_weight, RowSum::of_next_bias);
    read(config_.wide, params_.of_sum, row, x_);
    each([&](int c) { gradient_[c] += x_[c]; });
    loops_.store(config_.wide, patch(config_.wide, params_.of_residual, row), gradient_.data());
    if (config_.norms_x) {
      read(config_.narrow, params_.x, row, x_);
      through_norm(weight_, params_.epsilon, RowSum::of_weight, RowSum::of_bias);
    }
    const float scale = params_.scales != nullptr ? params_.scales[row] : 1;
    each([&, total = sums(RowSum::of_x)](int c) { total[c] += gradient_[c] *= scale; });
    loops_.store(config_.narrow, patch(config_.narrow, params_.of_x, row), gradient_.data());
  }

 private:
  using Row = std::array<float, ResidualNorm::max_channels>;

  template <class Visit>
  void each(Visit visit) const {
#pragma omp simd
    for (int c = 0; c < channels_; ++c) visit(c);
  }

  template <class Term>
  float mean_of(Term term) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int c = 0; c < channels_; ++c) sum += term(c);
    return sum / static_cast<float>(channels_);
  }

  float* sums(RowSum which) const { return sums_ + static_cast<i64>(which) * channels_; }

  cpu::Patch patch(Type type, const void* rows, int row) const {
    char* start = static_cast<char*>(const_cast<void*>(rows));
    return {start + i64{row} * channels_ * size_of(type), 1, channels_, 0, 1};
  }

  void read(Type type, const void* rows, int row, Row& to) const {
    const void* values = loops_.read(type, patch(type, rows, row), to.data());
    if (values != to.data()) std::copy_n(static_cast<const float*>(values), channels_, to.data());
  }

  void through_norm(const Row& weight, float epsilon, RowSum of_weight, RowSum of_bias) {
    for (int turn = 0; turn < 2; ++turn)
      each([&, mean = mean_of([&](int c) { return x_[c]; })](int c) { x_[c] -= mean; });
    const float scale = 1 / std::sqrt(mean_of([&](int c) { return x_[c] * x_[c]; }) + epsilon);
    each([&, weights = sums(of_weight), biases = sums(of_bias)](int c) {
      x_[c] *= scale;
      weights[c] += gradient_[c] * x_[c];
      biases[c] += gradient_[c];
      gradient_[c] *= weight[c];
    });
    const float level = mean_of([&](int c) { return gradient_[c]; });
    const float tilt = mean_of([&](int c) { return gradient_[c] * x_[c]; });
    each([&](int c) { gradient_[c] = scale * (gradient_[c] - (tilt * x_[c] + level)); });
  }

  const cpu::ElementLoops& loops_ = cpu::element_loops();
  const NormGradientConfig& config_;
  const NormGradientParams& params_;
  float* sums_;
  int channels_ = params_.channels;
  Row weight_{}, next_weight_{}, x_{}, gradient_{};
};

}  // namespace

ResidualNormGradient::ResidualNormGradient(const Args<TensorView>& args) {
  const TensorView& sum = args.sum;
  device = sum.device;
  check_tensor(sum, "sum", device, "sum");
  if (sum.rank != 2) fail_value("sum has shape ", shape_of(sum), "; it must be (N, C)");
  if (args.x.has_value() != args.weight.has_value())
    fail_value("x or weight is missing; give both or neither");
  const int rows = check_size(sum.shape[0], "the number of rows", 0, INT_MAX);
  const int channels =
      check_size(sum.shape[1], "the number of channels", 1, ResidualNorm::max_channels);
  const TensorView wide = layout(sum, 2, {}, sum.dtype);
  const TensorView narrow = layout(sum, 2, {}, args.of_normed.dtype);
  const TensorView vector = layout(sum, 0, {channels}, sum.dtype);

  int width = channels % 4 == 0 ? 4 : 1;
  const auto data = [&](const Maybe<TensorView>& tensor, const char* name, const TensorView& like) {
    if (tensor && !is_aligned(*tensor, 4)) width = 1;
    return tensor ? check_contiguous(*tensor, name, like) : nullptr;
  };
  const TensorView scales = layout(sum, 1, {1}, DType::float32);
  params = {.rows = rows,
            .channels = channels,
            .of_sum = data(args.of_sum, "of_sum", wide),
            .of_normed = data(args.of_normed, "of_normed", narrow),
            .sum = data(sum, "sum", wide),
            .x = data(args.x, "x", narrow),
            .weight = data(args.weight, "weight", vector),
            .next_weight = data(args.next_weight, "next_weight", vector),
            .scales = static_cast<float*>(
                args.scales ? check_contiguous(*args.scales, "scales", scales) : nullptr),
            .epsilon = static_cast<float>(args.epsilon),
            .next_epsilon = static_cast<float>(args.next_epsilon)};
  const int runs = channels / width;
  const int lanes = std::min(static_cast<int>(std::bit_ceil<u32>(ceil_div(runs, 2))), 32);
  config = {.wide = check_product_type(sum, "sum"),
            .narrow = check_product_type(args.of_normed, "of_normed"),
            .norms_x = args.x.has_value(),
            .width = width,
            .lanes = lanes,
            .loads = ceil_div(runs, lanes)};
  outputs = {wide, narrow, layout(sum, 0, {row_sums, channels}, DType::float32)};
}

// Stretches of rows follow from the sizes alone, so that the sums do not depend on the threads.
void ResidualNormGradient::on_cpu(Buffers& buffers) const {
  constexpr int stretch = 256;
  const NormGradientParams bound = with_outputs(params, buffers);
  const int stretches = ceil_div(bound.rows, stretch);
  const int size = row_sums * bound.channels;
  std::vector<float> parts(i64{stretches} * size);
  const int threads = cpu::threads_for(i64{bound.rows} * bound.channels, 1 << 14);
  cpu::parallel_for(stretches, threads, [&](int number, int) {
    CpuRows rows(config, bound, &parts[i64{number} * size]);
    for (int i = 0; i < std::min(stretch, bound.rows - number * stretch); ++i)
      rows.add(number * stretch + i);
  });
  std::vector<double> totals(size);
  for (const float* part = parts.data(); part != parts.data() + parts.size(); part += size)
    std::transform(part, part + size, totals.begin(), totals.begin(), std::plus{});
  std::ranges::copy(totals, bound.totals);
}

Prepared ResidualNormGradient::plan(const Limits& limits) const {
  const int resident = config.width * config.loads <= 8 ? 2 : 1;
  const int blocks = std::min(ceil_div(params.rows, gradient_threads / config.lanes),
                              resident * limits.multiprocessors);
  const int size = row_sums * params.channels;
  Prepared call = blank();
  const std::size_t parts = call.reserve(i64{blocks} * size, sizeof(float));
  const auto params_for = [=, unbound = params](const Buffers& buffers) {
    NormGradientParams bound = with_outputs(unbound, buffers);
    bound.parts = buffers.scratch<float>(parts);
    bound.blocks = blocks;
    return bound;
  };
  const cuda::Module& module = instantiate(
      "general/norm_gradient.cuh", config, "NormGradientParams",
      {{"norm_gradient", gradient_threads, resident}, {"total_row_sums", totalling_threads}});
  call.launch({module, 0}, {blocks, gradient_threads}, params_for);
  call.launch({module, 1}, {ceil_div(size, 32), totalling_threads}, params_for);
  return call;
}

}  // namespace vicino::ops
