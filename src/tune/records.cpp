#include "tune/records.hpp"

#include <algorithm>
#include <bit>
#include <iomanip>
#include <map>
#include <mutex>
#include <sstream>

#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"
#include "cuda/launch.hpp"
#include "gpu/conv.hpp"
#include "gpu/conv_programs.hpp"

namespace vicino::tune {
namespace {

using namespace kernels;

using Signature = std::array<i64, 36>;

// The numbers that tell problems apart. Of addresses, only their alignment matters.
Signature signature_of(const ConvProblem& problem) {
  const Layer& l = problem.layer;
  const ConvParams& p = problem.params;
  const Extent& e = p.extent;
  Signature numbers{};
  auto* next = numbers.begin();
  const auto add = [&](auto... values) { ((*next++ = static_cast<i64>(values)), ...); };
  add(l.type, l.groups, l.channels, l.filters, l.activation, l.bias, l.residual, l.dense_output);
  for (const Axis& axis : {l.y, l.x}) add(axis.taps, axis.stride, axis.dilation);
  add(e.images, e.height, e.width, e.out_height, e.out_width, e.pad_top, e.pad_left);
  for (const Image& image : {p.x, p.weight, p.residual}) {
    const Strides& s = image.strides;
    add(s.image, s.channel, s.y, s.x, std::bit_cast<u64>(image.data) % 16);
  }
  return numbers;
}

cuda::Shelf shelf_in(const std::filesystem::path& cache) { return {cache, "tuning", 1}; }

// With a bundle there may be no NVRTC. Records then belong to the one that made the bundle.
std::string key_on(const ConvProblem& problem, const cuda::Card& card) {
  const cuda::Bundle* bundle = cuda::current_bundle();
  return record_key(problem, concat(card.name, ", ", card.multiprocessors, " multiprocessors, sm_",
                                    card.code_path, '\n',
                                    bundle != nullptr ? bundle->toolchain : cuda::toolchain()));
}

std::mutex plans_mutex;
std::map<std::pair<const cuda::Card*, Signature>, plan::ConvPlan> plans;

plan::ConvPlan first_choice(const ConvProblem& problem, const cuda::Card& card) {
  const plan::Limits limits = plan::limits_of(card);
  const cuda::Bundle* bundle = cuda::usable_bundle(card);
  const auto at_hand = [&](const plan::ConvPlan& plan) {
    return bundle == nullptr ||
           std::ranges::all_of(gpu::programs_of(plan), [&](const cuda::Program& program) {
             return bundle->cubins.contains(program.source);
           });
  };
  if (const auto config = read_record(cuda::cache_folder(), key_on(problem, card))) {
    const plan::PlanOrReason tuned = plan::try_plan(problem, *config, limits);
    const auto* plan = std::get_if<plan::ConvPlan>(&tuned);
    if (plan != nullptr && at_hand(*plan)) return *plan;
  }
  const std::vector<plan::ConvPlan> ranked = plan::ranked_plans(problem, limits);
  const auto found = std::ranges::find_if(ranked, at_hand);
  return found != ranked.end() ? *found : ranked.front();
}

}  // namespace

std::string record_key(const ConvProblem& problem, const std::string& machine) {
  std::string key = machine + "conv2d";
  for (const i64 number : signature_of(problem)) key += concat(' ', number);
  return key;
}

std::optional<ConvConfig> read_record(const std::filesystem::path& cache, const std::string& key) {
  std::istringstream fields(shelf_in(cache).read(key).value_or(""));
  ConvConfig config{};
  std::string loop;
  fields >> loop >> config.block_m >> config.block_n >> config.block_k >> config.stages >>
      config.threads;
  const std::optional<ConvLoop> named = loop_named(loop);
  if (!fields || !named) return std::nullopt;
  config.loop = *named;
  return config;
}

bool write_record(const std::filesystem::path& cache, const std::string& key,
                  const ConvConfig& config, double microseconds) {
  return shelf_in(cache).write(
      key, concat('\n', name_of(config.loop), ' ', config.block_m, ' ', config.block_n, ' ',
                  config.block_k, ' ', config.stages, ' ', config.threads, '\n',
                  std::setprecision(4), microseconds, " us\n"));
}

plan::ConvPlan chosen_plan(const ConvProblem& problem, const cuda::Card& card) {
  const std::pair key(&card, signature_of(problem));
  const std::lock_guard lock(plans_mutex);
  auto found = plans.find(key);
  if (found == plans.end()) found = plans.emplace(key, first_choice(problem, card)).first;
  return found->second;
}

bool choose_plan(const ConvProblem& problem, const cuda::Card& card, const plan::ConvPlan& plan,
                 double microseconds) {
  const std::lock_guard lock(plans_mutex);
  plans.insert_or_assign({&card, signature_of(problem)}, plan);
  return write_record(cuda::cache_folder(), key_on(problem, card), plan.config, microseconds);
}

}  // namespace vicino::tune
