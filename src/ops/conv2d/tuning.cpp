// Tuning a convolution, and which plan a call gets when it asks for none.
#include <bit>
#include <map>

#include "call/tunings.hpp"
#include "ops/conv2d/plan.hpp"
#include "tune/bench.hpp"
#include "tune/compare_params.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

constexpr std::size_t tuning_candidates = 40;

// The numbers after the first few are 0 for most calls, and are then left out of a record's key.
using Signature = std::array<i64, 41>;
constexpr std::size_t usual_numbers = 36;

// The numbers that tell problems apart. Of addresses, only their alignment matters, and an affine
// counts as a bias.
Signature signature_of(const ConvProblem& problem) {
  const Layer& l = problem.layer;
  const ConvParams& p = problem.params;
  const Extent& e = p.extent;
  Signature numbers{};
  auto* next = numbers.begin();
  const auto add = [&](auto... values) { ((*next++ = static_cast<i64>(values)), ...); };
  add(l.type, l.groups, l.channels, l.filters, l.finish.activation,
      l.finish.bias || l.finish.affine, l.finish.residual, l.outputs);
  for (const Axis& axis : {l.y, l.x}) add(axis.taps, axis.stride, axis.dilation);
  add(e.images, e.height, e.width, e.out_height, e.out_width, e.pad_top, e.pad_left);
  for (const Image& image : {p.x, p.weight, p.residual}) {
    const Strides& s = image.strides;
    add(s.image, s.channel, s.y, s.x, std::bit_cast<u64>(image.data) % 16);
  }
  add(l.finish.slope ^ usual_slope, problem.tf32, l.transposed, l.spread_y - 1, l.spread_x - 1);
  return numbers;
}

const std::string& kernel_stamp() {
  static const std::string stamp = [] {
    std::string source = "#include \"conv/pack.cuh\"\n";
    for (const Family& family : families) source += concat("#include \"", family.header, "\"\n");
    return cuda::stamped(source) + "conv2d";
  }();
  return stamp;
}

std::mutex chosen_mutex;
std::map<std::pair<const Tunings*, Signature>, ConvConfig> chosen;

ConvPlan first_choice(const ConvProblem& problem, const Limits& limits) {
  const auto at_hand = [&](const ConvPlan& plan) { return is_at_hand(problem, plan, limits); };
  if (const auto record = read_record(limits.tunings->machine() + record_key(problem))) {
    const auto loop = std::ranges::find(conv_loop_names, record->method) - conv_loop_names.begin();
    const auto [m, n, k, stages, threads] = record->tile;
    const PlanOrReason tuned =
        try_plan(problem, {m, n, k, stages, threads, static_cast<ConvLoop>(loop)}, limits);
    const auto* plan = std::get_if<ConvPlan>(&tuned);
    if (loop < std::ssize(conv_loop_names) && plan != nullptr && at_hand(*plan)) return *plan;
  }
  const std::vector<ConvPlan> ranked = ranked_plans(problem, limits);
  const auto found = std::ranges::find_if(ranked, at_hand);
  return found != ranked.end() ? *found : ranked.front();
}

// A problem on inputs of the tuner's own, with the same strides and alignment. To verify, they hold
// -1, 0 and 1, whose sums are exact in any order. To time, they hold noise: small integers draw
// less power, and would favour wasteful kernels.
class StandIn {
 public:
  StandIn(const ConvProblem& like, const tune::Bench& bench, void* expected)
      : problem(like),
        bench_(bench),
        kernels_(instantiate("conv/verify.cuh", like.layer, "VerifyParams",
                             {{"fill_input", verify_threads},
                              {"fill_addend", verify_threads},
                              {"plain_conv", verify_threads}})) {
    const Layer& layer = problem.layer;
    ConvParams& params = problem.params;
    const Extent& extent = params.extent;
    const int filters = layer.all_filters();
    replace(params.x, {extent.images, layer.groups * layer.channels, extent.height, extent.width},
            fill_input);
    replace(params.weight, {filters, layer.channels, layer.y.taps, layer.x.taps}, fill_input);
    if (layer.finish.bias) replace(params.bias, {1, filters, 1, 1}, fill_addend);
    if (layer.finish.residual) {
      replace(params.residual, {extent.images, filters, extent.out_height, extent.out_width},
              fill_addend);
    }
    params.out.data = expected;
    fill(false);
    const VerifyParams whole{params, nullptr, 0, 0, false};
    bench.launch({kernels_, plain_conv}, &whole);
  }

  void fill(bool noise) const {
    u32 seed = 0;
    for (const Input& input : inputs_) {
      const VerifyParams params{{}, input.buffer.data(), input.size, ++seed, noise};
      bench_.launch({kernels_, input.filler}, &params);
    }
  }

  ConvProblem problem;

 private:
  enum Step { fill_input, fill_addend, plain_conv };

  struct Input {
    DeviceBuffer buffer;
    Step filler;
    std::size_t size;
  };

  void replace(Image& image, std::array<int, 4> sizes, Step filler) {
    const Strides& s = image.strides;
    const std::array strides{s.image, s.channel, s.y, s.x};
    const i64 element =
        size_of(filler == fill_input ? problem.layer.type : problem.layer.output_type());
    i64 before = 0;
    i64 after = 0;
    for (int axis = 0; axis < 4; ++axis) {
      (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * (sizes[axis] - 1) * element;
    }
    const i64 start =
        round_up<i64>(before, 16) + static_cast<i64>(std::bit_cast<u64>(image.data) % 16);
    const auto size = static_cast<std::size_t>((start + after) / element + 1);
    inputs_.push_back({DeviceBuffer(problem.device, size * element), filler, size});
    image.data = static_cast<char*>(inputs_.back().buffer.data()) + start;
  }

  const tune::Bench& bench_;
  const cuda::Module& kernels_;
  std::vector<Input> inputs_;
};

}  // namespace

bool is_at_hand(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits) {
  const cuda::Bundle* bundle = limits.tunings != nullptr ? limits.tunings->bundle() : nullptr;
  return bundle == nullptr ||
         std::ranges::all_of(
             plan.launches(problem, limits, {}).launches(), [&](const Launch* launch) {
               return bundle->cubins.contains(cuda::stamped(launch->kernel.module.program.source));
             });
}

std::string record_key(const ConvProblem& problem) {
  std::string key = kernel_stamp();
  const Signature numbers = signature_of(problem);
  std::size_t count = numbers.size();
  while (count > usual_numbers && numbers[count - 1] == 0) --count;
  for (const i64 number : std::span(numbers).first(count)) key += concat(' ', number);
  return key;
}

ConvPlan chosen_plan(const ConvProblem& problem, const Limits& limits) {
  if (limits.tunings == nullptr) return ranked_plans(problem, limits).front();
  const std::pair key(limits.tunings, signature_of(problem));
  const std::lock_guard lock(chosen_mutex);
  auto found = chosen.find(key);
  if (found == chosen.end())
    found = chosen.emplace(key, first_choice(problem, limits).config).first;
  return plan_conv(problem, found->second, limits);
}

ConvTuning tune_plans(
    const ops::Conv2d& call, std::span<const ConvPlan> plans, const cuda::Gpu& gpu,
    const std::function<Prepared(const ConvPlan&, const ConvProblem&)>& prepare_copy,
    const TuningProgress& progress) {
  tune::Bench bench(gpu);
  const StandIn copy(call.problem, bench, bench.add_output(call.outputs[0]));
  const std::vector<tune::Outcome> outcomes = bench.race(
      static_cast<int>(plans.size()), [&](int i) { return prepare_copy(plans[i], copy.problem); },
      [&](bool timing) { copy.fill(timing); }, progress);

  ConvTuning tuning{};
  for (const auto& [i, verdict, time, problem] : outcomes)
    tuning.trials.push_back({plans[i].config, verdict, time, problem});
  const ConvTrial& best = tuning.trials.front();
  if (best.verdict != ConvTrial::Verdict::right) {
    fail_runtime("tune_conv2d: no candidate was right. For ", best.config, ": ", best.problem);
  }
  const auto [m, n, k, stages, threads, loop] = best.config;
  const std::lock_guard lock(chosen_mutex);
  chosen.insert_or_assign({&Tunings::of(gpu), signature_of(call.problem)}, best.config);
  tuning.stored =
      write_record(Tunings::of(gpu).machine() + record_key(call.problem),
                   {conv_loop_names.at(static_cast<std::size_t>(loop)), {m, n, k, stages, threads}},
                   best.microseconds);
  return tuning;
}

}  // namespace vicino::conv

vicino::ConvTuning vicino::ops::Conv2d::tune(const TuningProgress& progress) const {
  if (!work().device.is_cuda()) fail_value("x is on cpu; only a CUDA GPU has anything to tune");
  const cuda::Gpu& gpu = cuda::gpu(device);
  const Limits limits = limits_of(gpu);
  const std::vector<conv::ConvPlan> plans = conv::ranked_plans(problem, limits);
  return tune_plans(
      *this, std::span(plans).first(std::min(plans.size(), conv::tuning_candidates)), gpu,
      [&](const conv::ConvPlan& plan, const ConvProblem& copy) {
        return plan.launches(copy, limits, blank());
      },
      progress);
}
