// The launches of the fused MLP and of its gradient.
#include <bit>
#include <climits>
#include <memory>

#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "points/gpu_scatter.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int most_listing_blocks = 1024;
constexpr i64 weight_parts_budget = 128 << 20;  // bytes; wide layers get fewer teams to fit

// Offsets in the workspace.
struct Memory {
  std::size_t statistics, maxima, features, query_features;
  std::size_t counts, points, queries, copies, members;
  std::size_t weights, transposed, norms, norm_slopes, winners;
  std::size_t spilled, gradients, norm_parts, weight_parts;
};

struct SizedPass {
  MlpPass pass;
  int blocks;
  int sharers;  // of each block's tiles, a power of two: see for_each_own_unit

  int teams() const { return blocks * pass.layout.teams; }
};

MlpKind kind_of(const ops::GroupedMlp& call, const Limits& limits, bool reproducible) {
  const Type type = call.mlp.shape.type;
  // The error of the layer with the longest sums outweighs that of the others.
  const MlpShape& shape = call.mlp.shape;
  int longest = 0;
  for (int layer = 0; layer < shape.depth; ++layer)
    longest = std::max(longest, shape.channels(layer));
  Multiplier multiplier =
      longest >= 4 * tf32x3_terms ? limits.exact_multiplier(type) : Multiplier::fma;
  if (limits.has_mma(type) || (type == Type::float32 && call.tf32 && limits.has_tf32()))
    multiplier = Multiplier::mma;
  return {type, limits.on_wgmma_if_any(multiplier), call.with_winners, reproducible};
}

// Whether the passes read features that are not yet rounded to their type: see ChunkedRows.
bool reads_unrounded(const ops::GroupedMlp& call, const MlpKind& kind) {
  return call.mlp.shape.relative &&
         (kind.type == Type::float32 || call.features.values.type != kind.type ||
          call.query_features.values.type != kind.type);
}

// The passes read them in place only if they are as a copy would be.
bool needs_copy(const FeatureRows& source, int channels, int clouds, const MlpKind& kind,
                bool unrounded) {
  return channels > 0 &&
         (source.values.type != (unrounded ? Type::float32 : kind.type) ||
          (kind.tf32() && !unrounded) || channels * size_of(kind.type) % chunk_bytes != 0 ||
          source.column_stride != 1 || source.row_stride != channels ||
          (clouds > 1 && source.cloud_stride != i64{source.rows} * channels) ||
          std::bit_cast<u64>(source.values.data) % chunk_bytes != 0);
}

class Planner {
 public:
  using Change = std::function<void(const Buffers&, MlpParams&)>;

  Planner(const ops::GroupedMlp& forward, const Limits& limits, Prepared call, bool backward,
          bool reproducible)
      : call(std::move(call)),
        forward_(forward),
        shape_(forward.mlp.shape),
        limits_(limits),
        kind_(kind_of(forward, limits, reproducible)),
        backward_(backward),
        granules_(RowList::most_granules(forward.groups)),
        tiles_(ceil_div<i64>(granules_ * granule_rows, unit_size)) {}

  SizedPass pass_for(int layer, InputSums inputs = {}) const {
    MlpPass pass{.kind = kind_,
                 .shape = shape_,
                 .backward = backward_,
                 .pools = layer == shape_.depth - 1,
                 .batch = forward_.mlp.takes_batch(layer),
                 .single = false,
                 .blends = forward_.nearest.has_value(),
                 .wide_xyz = forward_.nearest ? forward_.nearest->weight_type == Type::float64
                                              : shape_.positions && forward_.groups.wide_xyz,
                 .stored = stored_type(),
                 .inputs = inputs,
                 .layout = {}};
    // What a pass does not read is left out, so that more calls share its program.
    pass.shape.depth = layer + 1;
    std::fill(pass.shape.filters + layer + 1, std::end(pass.shape.filters), 0);
    pass.shape.leaky &= (1U << layer) - 1;
    pass.single = pass.pools && forward_.groups.cap == 1;
    pass.kind.winners &= pass.pools;
    pass.kind.reproducible &= inputs.any();
    pass.layout = ops::choose_layout(pass, limits_);

    i64 blocks = std::min<i64>(tiles_, limits_.multiprocessors);
    if (backward_) {
      blocks = std::min<i64>(blocks, weight_parts_budget / (weight_part_quads(pass) *
                                                            sizeof(Floats4) * pass.layout.teams));
    }
    blocks = std::max<i64>(blocks, 1);
    // Another layer's backward pass writes its gradients over those that the sharers would read.
    const int turns = pass.pools ? ceil_div(pass.units(), pass.layout.groups) : 1;
    const auto sharers = clamp<i64>(limits_.multiprocessors / blocks, 1, std::min(turns, 4));
    return {pass, static_cast<int>(blocks), static_cast<int>(std::bit_floor<u32>(sharers))};
  }

  // Makes room for these passes. `change` completes the parameters of every launch.
  void reserve(const std::vector<SizedPass>& passes, const Change& change) {
    const Groups& groups = forward_.groups;
    i64 spilled = 0;
    i64 norm_parts = backward_ ? i64{query_blocks()} * last_units() : 0;
    i64 weight_parts = 0;
    int gradient_units = 0;
    for (const SizedPass& sized : passes) {
      const MlpPass& pass = sized.pass;
      const i64 teams = sized.teams();
      if (pass.layout.spills)
        spilled = std::max(spilled, sized.sharers * teams * pass.ring_bytes());
      if (!backward_ && pass.batch) norm_parts = std::max(norm_parts, teams * pass.units());
      if (!backward_) continue;
      weight_parts = std::max(weight_parts, teams * weight_part_quads(pass));
      if (pass.pools) continue;
      gradient_units = std::max(gradient_units, pass.units());
    }
    for (const SizedPass& sized : passes) {
      if (backward_) norm_parts = std::max(norm_parts, i64{sized.teams()} * gradient_units);
    }

    const bool unrounded = reads_unrounded(forward_, kind_);
    const bool copies_features =
        needs_copy(forward_.features, shape_.features, groups.clouds, kind_, unrounded);
    const bool copies_queries =
        needs_copy(forward_.query_features, shape_.query_features, groups.clouds, kind_, unrounded);
    const bool has_copies = forward_.mlp.batch != 0;
    const bool own_statistics = !forward_.with_statistics;
    const i64 rows = granules_ * granule_rows;
    const i64 maxima = element_count(forward_.outputs[0]);
    const i64 norms = shape_.first_norm(shape_.depth);
    const int size = size_of(stored_type());
    const Memory at{
        .statistics = call.reserve(own_statistics ? shape_.statistics() : 0, sizeof(float)),
        .maxima = call.reserve(kind_.winners ? 0 : maxima, sizeof(u32)),
        .features =
            call.reserve(copies_features ? groups.all_points() : 0, shape_.query_place() * size),
        .query_features = call.reserve(copies_queries ? groups.all_queries() : 0,
                                       (shape_.step_place() - shape_.query_place()) * size),
        .counts = call.reserve(most_listing_blocks + 1, sizeof(int)),
        .points = call.reserve(rows, sizeof(int)),
        .queries = call.reserve(rows, sizeof(int)),
        .copies = call.reserve(has_copies ? rows : 0, sizeof(float)),
        .members = call.reserve(has_copies ? granules_ : 0, 1),
        .weights = call.reserve(shape_.first_byte(shape_.depth), 1),
        .transposed = call.reserve(backward_ ? shape_.first_byte(shape_.depth, true) : 0, 1),
        .norms = call.reserve(norms, sizeof(Norm)),
        .norm_slopes = call.reserve(backward_ ? norms : 0, sizeof(NormSlopes)),
        .winners = call.reserve(backward_ ? maxima : 0, sizeof(Winner)),
        .spilled = call.reserve(spilled, 1),
        .gradients = call.reserve(tiles_ * gradient_units, passes[0].pass.square_bytes()),
        .norm_parts = call.reserve(norm_parts, 2 * group_threads * sizeof(Floats4)),
        .weight_parts = call.reserve(weight_parts, sizeof(Floats4))};

    const auto blocks_for = [](i64 items, i64 most = INT_MAX) {
      return static_cast<int>(std::min(ceil_div<i64>(items, mlp_threads), most));
    };
    const i64 packed =
        shape_.first_byte(shape_.depth) + (backward_ ? shape_.first_byte(shape_.depth, true) : 0);
    const i64 wave = 8 * limits_.multiprocessors;
    const auto copying_blocks = [&](bool copies, i64 count, int channels) {
      return copies ? blocks_for(count * ceil_div(channels, shape_.chunk()), wave) : 0;
    };
    jobs_ = {.listing = std::max(blocks_for(granules_, most_listing_blocks), 1),
             .weights = blocks_for(packed / chunk_bytes),
             .norms = blocks_for(norms),
             .features = copying_blocks(copies_features, groups.all_points(), shape_.features),
             .query_features =
                 copying_blocks(copies_queries, groups.all_queries(), shape_.query_features),
             .maxima = backward_ ? 0 : blocks_for(ceil_div<i64>(maxima, 16), wave / 4)};

    MlpParams known{};
    known.jobs = jobs_;
    known.mlp = forward_.mlp;
    known.groups = groups;
    known.features = {forward_.features, forward_.features.values.data, unrounded};
    known.query_features = {forward_.query_features, forward_.query_features.values.data,
                            unrounded};
    if (forward_.nearest) known.nearest = forward_.nearest->params;
    known.backward = backward_;
    known.gradient_units = gradient_units;
    params_for_ = std::make_shared<ParamsFor>([=](const Buffers& buffers) {
      MlpParams params = known;
      if (own_statistics) params.mlp.statistics = buffers.scratch<float>(at.statistics);
      if (copies_features) params.features.chunks = buffers.scratch(at.features);
      if (copies_queries) params.query_features.chunks = buffers.scratch(at.query_features);
      params.maxima = buffers.scratch(at.maxima);
      params.list = {.counts = buffers.scratch<int>(at.counts),
                     .size = buffers.scratch<int>(at.counts) + most_listing_blocks,
                     .points = buffers.scratch<int>(at.points),
                     .queries = buffers.scratch<int>(at.queries),
                     .copies = has_copies ? buffers.scratch<float>(at.copies) : nullptr,
                     .members = buffers.scratch<i8>(at.members)};
      params.weights = buffers.scratch<char>(at.weights);
      params.transposed = buffers.scratch<char>(at.transposed);
      params.norms = buffers.scratch<Norm>(at.norms);
      params.norm_slopes = buffers.scratch<NormSlopes>(at.norm_slopes);
      params.winners = buffers.scratch<Winner>(at.winners);
      params.spilled = buffers.scratch<char>(at.spilled);
      params.gradients = buffers.scratch<char>(at.gradients);
      params.norm_parts = buffers.scratch<Floats4>(at.norm_parts);
      params.weight_parts = buffers.scratch<Floats4>(at.weight_parts);
      params.reporter = buffers.reporter;
      change(buffers, params);
      return params;
    });
  }

  void add_preparation() {
    const cuda::Module& module =
        instantiate("mlp/prepare.cuh", kind_, "MlpParams",
                    {{"mlp_prepare", mlp_threads}, {"mlp_list", mlp_threads}});
    add({module, 0}, {jobs_.blocks(), mlp_threads}, 0, 0);
    add({module, 1}, {jobs_.listing, mlp_threads}, 0, 0);
  }

  void add_pass(const SizedPass& sized, const SumsFor& sums = {}) {
    const MlpPass& pass = sized.pass;
    add({instantiate(backward_ ? "mlp/backward.cuh" : "mlp/forward.cuh", pass, "MlpParams",
                     {{backward_ ? "mlp_backward" : "mlp_forward", pass.threads()}},
                     static_cast<int>(pass.shared_bytes()))},
        {sized.blocks, pass.threads(), sized.sharers}, pass.layer(), 0, sums);
  }

  // In the order of their program's kernels.
  enum Finish { statistics, values, winners, norm_gradient, weight_gradient, input_gradients };

  void add_finish(Finish which, cuda::LaunchShape shape, int layer, int parts,
                  const SumsFor& sums = {}) {
    const cuda::Module& module = instantiate("mlp/finish.cuh", kind_, "MlpParams",
                                             {{"mlp_statistics", mlp_threads},
                                              {"mlp_values", mlp_threads},
                                              {"mlp_winners", mlp_threads},
                                              {"mlp_norm_gradient", mlp_threads},
                                              {"mlp_weight_gradient", adding_threads},
                                              {"mlp_input_gradients", mlp_threads}});
    add({module, which}, shape, layer, parts, sums);
  }

  static i64 weight_part_quads(const MlpPass& pass) {
    return i64{pass.weight_units()} * unit_quads * group_threads;
  }

  // The grid of the kernels that go through the maxima.
  int last_units() const { return units_for(shape_.filters[shape_.depth - 1]); }
  int query_blocks() const {
    return std::clamp(ceil_div(forward_.groups.all_queries(), 16), 1,
                      ceil_div(6 * limits_.multiprocessors, last_units()));
  }

  Prepared call;

 private:
  using ParamsFor = std::function<MlpParams(const Buffers&)>;

  Type stored_type() const { return reads_unrounded(forward_, kind_) ? Type::float32 : kind_.type; }

  void add(cuda::KernelRef kernel, const cuda::LaunchShape& shape, int layer, int parts,
           const SumsFor& sums = {}) {
    call.launch(kernel, shape, [=, params_for = params_for_](const Buffers& buffers) {
      MlpParams params = (*params_for)(buffers);
      params.layer = layer;
      params.parts = parts;
      if (sums) params.scatter = sums(buffers);
      return params;
    });
  }

  const ops::GroupedMlp& forward_;
  const MlpShape& shape_;
  const Limits& limits_;
  MlpKind kind_;
  bool backward_;
  i64 granules_, tiles_;  // at most
  PrepareJobs jobs_{};
  std::shared_ptr<ParamsFor> params_for_;
};

}  // namespace

Prepared ops::GroupedMlp::plan(const Limits& limits) const {
  const int last = mlp.shape.depth - 1;
  Planner planner(*this, limits, blank(), false, false);
  std::vector<SizedPass> passes;
  for (int layer = 0; layer <= last; ++layer) {
    if (layer == last || mlp.takes_batch(layer)) passes.push_back(planner.pass_for(layer));
  }
  planner.reserve(passes, [statistics = with_statistics, winners = with_winners](
                              const Buffers& buffers, MlpParams& params) {
    params.values = buffers.output(0);
    if (statistics) params.mlp.statistics = buffers.output<float>(1);
    if (winners) params.maxima = buffers.output(2);
  });

  planner.add_preparation();
  for (const SizedPass& sized : passes) {
    const int layer = sized.pass.layer();
    planner.add_pass(sized);
    if (!sized.pass.batch) continue;
    planner.add_finish(Planner::statistics, {mlp.shape.filters[layer], mlp_threads}, layer,
                       sized.teams());
  }
  planner.add_finish(Planner::values, {planner.query_blocks(), mlp_threads, planner.last_units()},
                     last, 0);
  return std::move(planner.call);
}

Prepared ops::GroupedMlpGradient::plan(const Limits& limits) const {
  const MlpShape& shape = forward.mlp.shape;
  const Groups& groups = forward.groups;
  Planner planner(forward, limits, blank(), true, deterministic);
  std::vector<SizedPass> passes;
  for (int layer = shape.depth - 1; layer >= 0; --layer)
    passes.push_back(planner.pass_for(layer, layer == 0 ? wanted : InputSums{}));
  planner.reserve(passes,
                  [outputs = outputs, wanted = wanted, values = forward.outputs[0].data,
                   maxima = forward.outputs[2].data](const Buffers& buffers, MlpParams& params) {
                    params.values = values;
                    params.maxima = maxima;
                    params.of_parameters = buffers.output<float>(0);
                    params.of_inputs = input_gradients(outputs, buffers);
                    params.inputs = wanted;
                  });

  planner.add_preparation();
  int parts = planner.query_blocks();
  planner.add_finish(Planner::winners, {parts, mlp_threads, planner.last_units()}, shape.depth - 1,
                     0);
  for (const SizedPass& sized : passes) {
    const int layer = sized.pass.layer();
    planner.add_finish(Planner::norm_gradient, {shape.filters[layer], mlp_threads}, layer, parts);
    if (sized.pass.inputs.any()) {
      const i64 elements = wanted.query_start(shape, groups.all_points(), groups.all_queries());
      const SumsFor sums = add_scratch_sums(
          planner.call, {Type::float32, deterministic}, elements,
          (i64{groups.queries} * round_up(groups.cap, granule_rows) + unit_size) *
              (shape.relative ? 2 : 1),
          [&](const SumsFor& sums_of_pass) { planner.add_pass(sized, sums_of_pass); });
      const auto blocks = std::min<i64>(ceil_div<i64>(elements, 4 * mlp_threads), 1 << 16);
      planner.add_finish(Planner::input_gradients, {static_cast<int>(blocks), mlp_threads}, 0, 0,
                         sums);
    } else {
      planner.add_pass(sized);
    }
    parts = sized.teams();
    const int warps = std::clamp(parts / 8, 1, adding_threads / 32);  // each with its loads at once
    planner.add_finish(Planner::weight_gradient,
                       {static_cast<int>(Planner::weight_part_quads(sized.pass) / 32), 32 * warps},
                       layer, parts);
  }
  return std::move(planner.call);
}

}  // namespace vicino
