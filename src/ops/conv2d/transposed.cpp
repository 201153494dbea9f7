#include <bit>

#include "ops/conv2d/arguments.hpp"
#include "ops/conv2d/cpu_images.hpp"
#include "ops/conv2d/plan.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int max_stride = 64;  // each phase can be a launch

// Along one axis. Output o gets tap t from input (o + padding - t * dilation) / stride, if that
// divides.
struct Phase {
  Axis axis;  // has no taps if none reaches these outputs
  int last_tap;
  int tap_step;
  std::int64_t before;  // padding; it is negative where the first inputs reach no output
};

Phase phase_of(int first_output, const Axis& whole, std::int64_t padding) {
  const auto reach = [&](int tap) { return first_output + padding - i64{tap} * whole.dilation; };
  for (int tap = whole.taps - 1; tap >= std::max(0, whole.taps - whole.period()); --tap) {
    if (reach(tap) % whole.stride != 0) continue;
    const int taps = tap / whole.period() + 1;
    return {
        {taps, 1, taps > 1 ? whole.shift() : 1}, tap, whole.period(), -reach(tap) / whole.stride};
  }
  return {{0, 1, 1}, 0, 1, 0};
}

}  // namespace

ops::ConvTranspose2d::ConvTranspose2d(const Args<TensorView>& args) : args(args) {
  const Operands& operands = args.layer;
  check_operands(operands, true);
  std::array<std::int64_t, 2> whole{};
  for (int axis = 0; axis < 2; ++axis) {
    const int stride = check_size(operands.stride[axis], "stride", 1, max_stride);
    const std::int64_t dilation = operands.dilation[axis];
    whole[axis] = check_size(args.output_padding[axis], "output_padding", 0,
                             std::max<i64>(stride, dilation) - 1) +
                  (size_from_end(operands.x, 2 - axis) - 1) * stride +
                  (operands.weight.shape[2 + axis] - 1) * dilation + 1;
    if (whole[axis] <= 2 * operands.padding[axis]) {
      fail_value("padding is ", operands.padding[axis],
                 ", which leaves nothing of an output that is ", whole[axis],
                 axis == 0 ? " high" : " wide", "; it must be under half of that");
    }
  }
  check_totals(operands, whole[0], whole[1], operands.weight.shape[1] * operands.groups);
  device = operands.x.device;
  outputs = layouts(args);
  check_epilogue(operands, outputs[0]);
}

std::vector<ConvProblem> ops::ConvTranspose2d::parts(bool merged) const {
  const Operands& operands = args.layer;
  std::array<Axis, 2> whole{};
  for (int axis = 0; axis < 2; ++axis) {
    whole[axis] = {static_cast<int>(operands.weight.shape[2 + axis]),
                   static_cast<int>(operands.stride[axis]),
                   static_cast<int>(operands.dilation[axis])};
    merged &= whole[axis].taps == whole[axis].stride && whole[axis].dilation == 1 &&
              operands.padding[axis] == 0 && args.output_padding[axis] == 0;
  }
  Layer layer{};
  layer.transposed = true;
  if (merged && operands.groups == 1) {
    layer.y = layer.x = {1, 1, 1};
    layer.spread_y = whole[0].stride;
    layer.spread_x = whole[1].stride;
    return {problem_for(layer, operands, outputs[0], {})};
  }

  std::vector<ConvProblem> problems;
  for (int number = 0; number < whole[0].stride * whole[1].stride; ++number) {
    const std::array firsts{number / whole[1].stride, number % whole[1].stride};
    Operands of_phase = operands;
    TensorView out = outputs[0];
    std::array<std::int64_t, 2> before{};
    for (int axis = 0; axis < 2; ++axis) {
      const Phase phase = phase_of(firsts[axis], whole[axis], operands.padding[axis]);
      const i64 stride = whole[axis].stride;
      const i64 count = ceil_div<i64>(size_from_end(out, 2 - axis) - firsts[axis], stride);
      take_every(of_phase.weight, axis, phase.last_tap, -phase.tap_step, phase.axis.taps);
      take_every(out, axis, firsts[axis], stride, count);
      if (of_phase.residual) take_every(*of_phase.residual, axis, firsts[axis], stride, count);
      (axis == 0 ? layer.y : layer.x) = phase.axis;
      before[axis] = phase.before;
    }
    if (is_empty(out)) continue;
    if (layer.taps() == 0) {
      layer.y = {0, 1, 1};
      layer.x = {1, 1, 1};
    }
    problems.push_back(problem_for(layer, of_phase, out, before));
    problems.back().out_offset = std::bit_cast<i64>(out.data) - std::bit_cast<i64>(outputs[0].data);
  }
  return problems;
}

void ops::ConvTranspose2d::on_cpu(Buffers& buffers) const {
  cpu::prefer_huge_pages(buffers.output(0), element_count(outputs[0]) * size_of(outputs[0].dtype));
  std::vector<ConvProblem> phases = parts(false);
  // Each phase would make this copy for itself.
  const int channels = static_cast<int>(args.layer.weight.shape[0]);
  Image x = phases.front().params.x;
  const auto copy = args.layer.x.dtype == DType::float32 && x.strides.channel != 1
                        ? cpu::make_channels_last<float>(x, phases.front().params.extent, channels)
                        : cpu::Buffer<float>();
  for (ConvProblem& part : phases) {
    part.params.x = x;
    // A small output lacks some phases, so a part is known by its first tap.
    const auto tap =
        std::bit_cast<i64>(part.params.weight.data) - std::bit_cast<i64>(args.layer.weight.data);
    cpu::KeptWeights* kept = args.layer.kept;
    cpu::conv2d(part.layer, part.writing_to(buffers), *cpu::supported_loops().front(),
                kept != nullptr && part.layer.taps() > 0 ? &kept->of_part(tap) : nullptr);
  }
}

Prepared ops::ConvTranspose2d::plan(const Limits& limits) const {
  Prepared call = blank();
  bool x_is_packed = false;
  for (const ConvProblem& part : parts(true)) {
    const conv::ConvPlan plan = conv::chosen_plan(part, limits);
    call = plan.launches(part, limits, std::move(call), x_is_packed);
    if (plan.packs()) x_is_packed = plan.packing.x;
  }
  return call;
}

std::vector<Prepared> ops::ConvTranspose2d::every_plan(const Limits& limits) const {
  std::vector<Prepared> plans;
  for (const ConvProblem& part : is_idle() ? std::vector<ConvProblem>{} : parts(true))
    std::ranges::move(conv::plans_for_bundles(part, limits), std::back_inserter(plans));
  return plans;
}

TensorView conv_transpose2d_output(const ConvInputs& inputs, const ConvOptions& options) {
  return ops::ConvTranspose2d(ops::conv_transpose_of(inputs, options)).outputs[0];
}

std::size_t conv_transpose2d_workspace_size(const ConvInputs& inputs, const ConvOptions& options) {
  return prepare(ops::ConvTranspose2d(ops::conv_transpose_of(inputs, options))).workspace;
}

void conv_transpose2d(const ConvInputs& inputs, const TensorView& out, const ConvOptions& options,
                      const Execution& execution) {
  ops::ConvTranspose2d call(ops::conv_transpose_of(inputs, options));
  ops::bind_image(call, out);
  run(call, execution);
}

}  // namespace vicino
