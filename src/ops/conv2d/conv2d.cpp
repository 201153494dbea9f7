#include "ops/conv2d/plan.hpp"

namespace vicino {

std::ostream& operator<<(std::ostream& out, const ConvConfig& config) {
  if (config.loop == ConvLoop::direct) return out << "the direct loop";
  out << TileConfig{config.block_m, config.block_n, config.block_k, config.stages, config.threads};
  if (config.loop == ConvLoop::automatic) return out;
  return out << " on the " << conv_loop_names.at(static_cast<std::size_t>(config.loop)) << " loop";
}

Prepared conv::ConvPlan::launches(const ConvProblem& problem, const Limits& limits, Prepared call,
                                  bool x_is_packed) const {
  using namespace kernels;
  const auto packed = [problem, packing = packing](const Buffers& buffers) {
    return plan_packing(problem.layer, packing, problem.writing_to(buffers),
                        buffers.execution.workspace);
  };
  const auto left_to_pack = [x_is_packed](PackParams pack) {
    if (x_is_packed) pack.x.images = 0;
    return pack;
  };
  if (packs()) {
    const PackParams sizes = plan_packing(problem.layer, packing, problem.params, nullptr).pack;
    call.workspace = std::max<std::size_t>(call.workspace, sizes.bytes());
    call.launch(
        {instantiate("conv/pack.cuh", problem.layer, "PackParams", {{"pack", pack_threads}})},
        {static_cast<int>(left_to_pack(sizes).blocks()), pack_threads},
        [=](const Buffers& buffers) { return left_to_pack(packed(buffers).pack); });
  }
  const auto add = [&](const auto& config) {
    const Entry entry{family().function, config.block_threads(), config.resident_blocks(),
                      cluster()};
    call.launch(
        {instantiate(family().header, config, family().params, {entry}, config.shared_bytes())},
        {static_cast<int>(config.blocks(problem.params.extent, limits.multiprocessors)),
         entry.threads},
        [=](const Buffers& buffers) {
          return kernel_params(config, packed(buffers).conv, cuda::encode);
        });
  };
  std::visit(add, kernel);
  return call;
}

void conv::run_on_cpu(const ConvProblem& problem, const Buffers& buffers, cpu::KeptWeights* kept) {
  const kernels::Layer& layer = problem.layer;
  cpu::prefer_huge_pages(buffers.output(0), kernels::i64{problem.params.extent.out_pixels()} *
                                                layer.all_filters() * size_of(layer.output_type()));
  cpu::conv2d(problem.layer, problem.writing_to(buffers), *cpu::supported_loops().front(),
              kept != nullptr ? &kept->of_part(0) : nullptr);
}

void ops::Conv2d::on_cpu(Buffers& buffers) const { conv::run_on_cpu(problem, buffers, kept); }

Prepared ops::Conv2d::plan(const Limits& limits) const {
  if (config) return conv::plan_conv(problem, *config, limits).launches(problem, limits, blank());
  const conv::ConvPlan usual = conv::chosen_plan(problem, limits);
  if (simpler) {
    // Only where the gain is clear, since the usual plan may have been tuned.
    const conv::ConvPlan other = conv::chosen_plan(*simpler, limits);
    if (2 * conv::estimated_cycles(*simpler, other, limits) <
            conv::estimated_cycles(problem, usual, limits) &&
        conv::is_at_hand(*simpler, other, limits))
      return other.launches(*simpler, limits, blank());
  }
  return usual.launches(problem, limits, blank());
}

std::vector<Prepared> ops::Conv2d::every_plan(const Limits& limits) const {
  if (is_idle()) return {};
  if (config) return {plan(limits)};
  std::vector<Prepared> plans = conv::plans_for_bundles(problem, limits);
  if (simpler)
    std::ranges::move(conv::plans_for_bundles(*simpler, limits), std::back_inserter(plans));
  return plans;
}

std::vector<Prepared> conv::plans_for_bundles(const ConvProblem& problem, const Limits& limits) {
  const std::vector<ConvPlan> ranked = ranked_plans(problem, limits);
  std::vector plans{ranked.front().launches(problem, limits, {})};
  const auto tiled = std::ranges::find_if(ranked, [](const ConvPlan& plan) {
    return std::holds_alternative<kernels::TiledConv>(plan.kernel);
  });
  if (tiled != ranked.end()) plans.push_back(tiled->launches(problem, limits, {}));
  if (limits.recording_on == nullptr) return plans;
  const auto same = try_plan(problem, chosen_plan(problem, *limits.recording_on).config, limits);
  if (const auto* plan = std::get_if<ConvPlan>(&same))
    plans.push_back(plan->launches(problem, limits, {}));
  return plans;
}

const ConvProblem& ops::Conv2d::work() const {
  if (is_idle()) fail_value("x has no images; planning and tuning need at least one");
  return problem;
}

std::vector<ConvConfig> ops::Conv2d::configs(std::optional<int> arch) const {
  const auto limits = [&] {
    if (arch) return limits_of(*arch);
    return device.is_cuda() ? limits_of(cuda::gpu(device)) : limits_without_gpu(75);
  };
  std::vector<ConvConfig> configs;
  for (const conv::ConvPlan& plan : conv::ranked_plans(work(), limits()))
    configs.push_back(plan.config);
  return configs;
}

TensorView conv2d_output(const ConvInputs& inputs, const ConvOptions& options) {
  return ops::Conv2d(ops::conv_of(inputs, options)).outputs[0];
}

std::size_t conv2d_workspace_size(const ConvInputs& inputs, const ConvOptions& options,
                                  const std::optional<ConvConfig>& config) {
  return prepare(ops::Conv2d(ops::conv_of(inputs, options, config))).workspace;
}

void conv2d(const ConvInputs& inputs, const TensorView& out, const ConvOptions& options,
            const std::optional<ConvConfig>& config, const Execution& execution) {
  ops::Conv2d call(ops::conv_of(inputs, options, config));
  ops::bind_image(call, out);
  run(call, execution);
}

std::vector<ConvConfig> conv_configs(const ConvInputs& inputs, const ConvOptions& options,
                                     std::optional<int> arch) {
  return ops::Conv2d(ops::conv_of(inputs, options)).configs(arch);
}

ConvTuning tune_conv2d(const ConvInputs& inputs, const ConvOptions& options,
                       const TuningProgress& progress) {
  return ops::Conv2d(ops::conv_of(inputs, options)).tune(progress);
}

}  // namespace vicino
