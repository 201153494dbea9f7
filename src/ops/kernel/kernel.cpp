#include "ops/kernel/kernel.hpp"

#include <bit>
#include <cmath>

#include "call/tunings.hpp"
#include "cuda/compiler.hpp"
#include "tune/bench.hpp"

namespace vicino {
namespace {

using namespace kernels;

// Kernels of one source share it. It lasts until exit, as its module must.
struct Variant {
  explicit Variant(cuda::Program program) : module(std::move(program)) {}

  std::span<const Parameter> parameters(const cuda::Gpu& gpu) {
    const std::string& image = module.on(gpu).image;
    std::call_once(once, [&] { read = user::parameters_in(image); });
    return read;
  }

  cuda::Module module;
  std::once_flag once;
  std::vector<Parameter> read;
};

Variant& variant_of(const cuda::Program& program) {
  static std::mutex mutex;
  static auto& all = *new std::map<std::string, Variant>;
  const std::lock_guard lock(mutex);
  return all.try_emplace(program.source, program).first->second;
}

// Calls whose first axes differ by less than a power of two share a tuning.
std::vector<std::int64_t> size_class(const KernelCall& call) {
  std::vector<std::int64_t> sizes;
  const auto add = [&](std::span<const std::int64_t> shape) {
    if (shape.empty()) return;
    sizes.push_back(-1 - static_cast<std::int64_t>(std::bit_width(static_cast<u64>(shape[0]) - 1)));
    sizes.insert(sizes.end(), shape.begin() + 1, shape.end());
  };
  add(call.shape);
  for (const auto& argument : call.arguments) {
    if (const auto* tensor = std::get_if<TensorView>(&argument))
      add(std::span(tensor->shape).first(tensor->rank));
  }
  return sizes;
}

// Puts the right values in the bench.
void expect(tune::Bench& bench, const TensorView& output, TensorView right,
            const KernelReference& reference) {
  ops::check_contiguous(
      right, "the reference",
      TensorView(nullptr, output.dtype, std::span(output.shape).first(output.rank), right.device));
  const std::size_t bytes = element_count(output) * size_of(output.dtype);
  std::vector<char> host(bytes);
  cuda::copy_and_wait(host.data(), right.data, bytes, nullptr);
  const double relative = reference.relative.value_or(
      output.dtype == DType::float16 ? 0x1p-9
                                     : (output.dtype == DType::bfloat16 ? 0x1p-6 : 0x1p-13));
  const double absolute =
      reference.absolute
          ? *reference.absolute
          : relative * tune::typical_size({host.data(), output.dtype, {element_count(output)}});
  if (!(relative >= 0 && absolute >= 0) || std::isinf(relative + absolute)) {
    fail_value("the tolerances are ", relative, " and ", absolute,
               "; both must be finite, and 0 or more");
  }
  cuda::copy_and_wait(
      bench.add_output(output, {relative, absolute}, reference.in_place ? output.data : nullptr),
      host.data(), bytes, nullptr);
}

}  // namespace

struct Kernel::Data {
  explicit Data(user::Source source) : source(std::move(source)) {}

  Variant& variant(const Tile& tile) {
    const std::lock_guard lock(mutex);
    for (const auto& [known, variant] : variants) {
      if (known == tile) return *variant;
    }
    return *variants.emplace_back(tile, &variant_of(source.program(tile))).second;
  }

  std::string record_key(const KernelCall& call, const cuda::Gpu& gpu) const {
    std::string key =
        Tunings::of(gpu).machine() +
        cuda::stamped(source.program({kernel_type(source.dtype), {}, 1, 1, 1, 1, 1}).source);
    for (const std::int64_t size : size_class(call)) key += concat(' ', size);
    return key;
  }

  // The tuned tile, or one that every GPU holds.
  TileConfig chosen(const KernelCall& call, const cuda::Gpu& gpu) {
    const std::pair key(&gpu, size_class(call));
    const std::lock_guard lock(mutex);
    if (const auto found = winners.find(key); found != winners.end()) return found->second;
    const auto record = read_record(record_key(call, gpu));
    return winners[key] =
               record ? record->tile : TileConfig{128, 128, 64 / size_of(source.dtype), 3, 256};
  }

  const user::Source source;
  std::mutex mutex;
  std::vector<std::pair<Tile, Variant*>> variants;
  std::map<std::pair<const cuda::Gpu*, std::vector<std::int64_t>>, TileConfig> winners;
};

namespace {

// Its arguments can be checked only once it is compiled, so `plan` does that.
struct UserCall final : Operator {
  static constexpr ops::OpInfo info{.name = "Kernel", .outputs = {}};
  UserCall(Kernel::Data& kernel, const KernelCall& call, const std::optional<TileConfig>& tile)
      : kernel(kernel), call(call) {
    device = user::device_of(call, kernel.source.function);
    runs_when_empty = true;  // its outputs are known only once it is planned
    config = tile ? *tile : kernel.chosen(call, cuda::gpu(device));
  }

  void on_cpu(Buffers& /*buffers*/) const override {}  // device_of refuses the CPU

  Prepared plan(const Limits& limits) const override {
    const Tile tile = user::choose_tile(config, kernel.source.dtype, limits);
    Variant& variant = kernel.variant(tile);
    return user::prepare_launch(call, kernel.source.function, tile, variant.module,
                                variant.parameters(cuda::gpu(device)));
  }

  // A bundle's architecture may not be the GPU's, so this loads nothing.
  std::vector<Prepared> every_plan(const Limits& limits) const override {
    Prepared prepared = blank();
    prepared.steps.emplace_back(Launch{
        {kernel.variant(user::choose_tile(config, kernel.source.dtype, limits)).module}, {}, {}});
    return {prepared};
  }

  Kernel::Data& kernel;
  const KernelCall& call;
  TileConfig config;
};

}  // namespace

Kernel::Kernel(const std::string& source, const std::string& function, const KernelOptions& options)
    : data_(std::make_shared<Data>(user::Source(source, function, options))) {}

void Kernel::operator()(const KernelCall& call, const std::optional<TileConfig>& tile,
                        void* stream) const {
  run(UserCall(*data_, call, tile), {stream});
}

void Kernel::compile(const TileConfig& tile, int arch) const {
  const user::Source& source = data_->source;
  const cuda::Program program =
      source.program(user::choose_tile(tile, source.dtype, limits_of(arch)));
  cuda::check_nvrtc_knows(arch);
  cuda::cached_compile(program, {arch, false});
}

TileTuning Kernel::tune(const KernelCall& call, const std::vector<TileConfig>& tiles,
                        const KernelReference& reference, const TuningProgress& progress) const {
  const std::string& function = data_->source.function;
  const int count = ops::check_size(std::ssize(tiles), "the number of tiles", 1, 10'000);
  const cuda::Gpu& gpu = cuda::gpu(user::device_of(call, function));
  const auto prepare_tile = [&](int i) {
    return UserCall(*data_, call, tiles[i]).plan(limits_of(gpu));
  };

  // Any tile that takes the arguments says which are outputs. If none does, the first says why.
  std::optional<Prepared> any;
  for (int i = count - 1; !any; --i) {
    try {
      any = prepare_tile(i);
    } catch (const Error&) {
      if (i == 0) throw;
    }
  }
  if (any->outputs.empty() || any->outputs.size() != reference.outputs.size()) {
    fail_value("the reference has ", reference.outputs.size(), " tensors, and ", function,
               " writes ", any->outputs.size(), "; tuning needs as many, and at least one");
  }
  tune::Bench bench(gpu);
  cuda::check(cuda::driver().cuCtxSynchronize(), "waiting for the inputs");
  for (std::size_t i = 0; i < reference.outputs.size(); ++i)
    expect(bench, any->outputs[i], reference.outputs[i], reference);

  TileTuning tuning{};
  for (const auto& [i, verdict, time, problem] :
       bench.race(count, prepare_tile, [](bool) {}, progress)) {
    tuning.trials.push_back({tiles[i], verdict, time, problem});
  }
  const TileTrial& best = tuning.trials.front();
  if (best.verdict != ConvTrial::Verdict::right)
    fail_runtime("no tile of ", function, " was right. For ", best.config, ": ", best.problem);
  const std::lock_guard lock(data_->mutex);
  data_->winners[{&gpu, size_class(call)}] = best.config;
  tuning.stored =
      write_record(data_->record_key(call, gpu), {"tile", best.config}, best.microseconds);
  return tuning;
}

}  // namespace vicino
