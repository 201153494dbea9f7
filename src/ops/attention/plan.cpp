// Attention's tiles and launches.
#include <climits>

#include "ops/attention/attention.hpp"
#include "ops/matrices.hpp"

namespace vicino {
namespace {

using namespace kernels;

int blocks_for(i64 threads, const Limits& limits) {
  return static_cast<int>(
      std::min<i64>(ceil_div<i64>(threads, place_threads), 16 * limits.multiprocessors));
}

// The inputs that the kernels cannot read in place, and where their copies are in the workspace.
class PaddedHeads {
 public:
  PaddedHeads(const AttentionProblem& problem, Prepared& call, bool pad_all)
      : pitch_(round_up(problem.params.width, chunk_bytes / size_of(problem.type))) {
    const AttentionParams& params = problem.params;
    using P = AttentionParams;
    for (const auto input : {&P::q, &P::k, &P::v, &P::out, &P::of_out}) {
      if (input == &P::out && !problem.gradient) break;
      const i64 row_bytes = (params.*input).first.row_stride * size_of(problem.type);
      if (!pad_all && pitch_ == params.width && row_bytes >= 0 && row_bytes <= INT_MAX &&
          ops::has_aligned_rows(params.*input, problem.type, chunk_bytes))
        continue;
      const int rows = input == &P::q ? params.queries : params.keys;
      const i64 elements = i64{rows} * params.batch_count() * pitch_;
      if (i64{params.batch_count()} * pitch_ * size_of(problem.type) > INT_MAX)
        fail_value("there are ", params.batch_count(),
                   " heads; so many need aligned rows of whole 16 bytes");
      copies_.push_back({input, rows, call.reserve(elements, size_of(problem.type))});
      chunks_ = std::max(chunks_, elements * size_of(problem.type) / chunk_bytes);
    }
  }

  void add_launch(const AttentionProblem& problem, const Limits& limits, Prepared& call) const {
    if (copies_.empty()) return;
    call.launch({instantiate("attention/pad.cuh", problem.type, "PadHeadsParams",
                             {{"pad_heads", place_threads}})},
                {blocks_for(chunks_, limits), place_threads, static_cast<int>(copies_.size())},
                [copies = copies_, params = problem.params](const Buffers& buffers) {
                  PadHeadsParams pad{
                      {}, {params.batches[0], params.batches[1], params.batches[2]}, params.width};
                  for (int i = 0; const auto& [input, rows, offset] : copies)
                    pad.copies[i++] = {params.*input, buffers.scratch(offset), rows};
                  return pad;
                });
  }

  void redirect(AttentionParams& params, const Buffers& buffers) const {
    const i64 last = params.batches[2] * pitch_;
    for (const auto& [input, rows, offset] : copies_) {
      params.*input = {{buffers.scratch(offset), params.batch_count() * pitch_, 1},
                       {params.batches[1] * last, last, pitch_}};
    }
  }

 private:
  struct Copy {
    Matrices AttentionParams::* input;
    int rows;
    std::size_t offset;
  };

  i64 pitch_;
  i64 chunks_ = 0;  // of the largest copy
  std::vector<Copy> copies_;
};

// In the order of a module's entries. Dense attention has only the first.
enum Kernel { first_pass, find_first_places, key_gradient, add_repeats };

const cuda::Module& module_of(const AttentionTiles& tiles) {
  const auto pass = [&](const char* name) {
    return Entry{name, tiles.threads(), tiles.resident_blocks};
  };
  const auto module = [&](const char* header,
                          std::initializer_list<Entry> entries) -> const cuda::Module& {
    return instantiate(header, tiles, "AttentionParams", entries, tiles.shared_bytes());
  };
  const Entry find{"find_first_places", place_threads};
  if (tiles.gradient) {
    return module("attention/backward.cuh", {pass("attention_query_gradient"),
                                             find,
                                             pass("attention_key_gradient"),
                                             {"add_repeats", place_threads}});
  }
  if (tiles.grouping == Attending::dense)
    return module("attention/forward.cuh", {pass("attention")});
  return module("attention/forward.cuh", {pass("attention"), find});
}

// As timed on an H100, where heads of 16 channels in long runs are faster by mma.
AttentionTiles by_wgmma(AttentionTiles tiles) {
  const bool narrow = tiles.padded_width() <= 32;
  tiles.multiplier = Multiplier::wgmma;
  tiles.polynomials = !tiles.gradient && narrow ? 1 : 0;
  if (tiles.grouping == Attending::dense || !narrow) {
    tiles.step = tiles.gradient ? 32 : 64;
    tiles.resident_blocks = narrow ? 4 : 3;
    return tiles;
  }
  tiles.warps = 8;
  tiles.warp_rows = tiles.gradient ? 16 : 32;
  tiles.stage_rows = 128;
  tiles.resident_blocks = 2;
  return tiles;
}

}  // namespace

// They follow from the type and the width alone, so no frame causes a compile.
AttentionTiles AttentionProblem::tiles(const Limits& limits) const {
  const bool by_mma = limits.has_mma(type);
  AttentionTiles tiles{
      .type = type,
      .multiplier = by_mma || params.width >= 2 * tf32x3_terms ? limits.exact_multiplier(type)
                                                               : Multiplier::fma,
      .width = params.width,
      .grouping = grouping,
      .gradient = gradient,
      .masked = mask_type.has_value(),
      .mask_type = mask_type.value_or(Type::float32),
      .stores_pairs =
          params.width % 2 == 0 &&
          ops::has_aligned_rows(gradient ? params.of_q : params.out, type, 2 * size_of(type))};
  const int width = tiles.padded_width();
  const bool dense = grouping == Attending::dense;
  const bool on_hopper = by_mma && limits.has_wgmma();
  if (on_hopper && width <= 64 && (width > 16 || dense)) return by_wgmma(tiles);
  if (width <= 32 && !dense) {
    tiles.warp_rows = 32;
    if (by_mma) tiles.stage_rows = 128;
    if (by_mma && !gradient && width == 16) tiles.polynomials = 1;
  }
  if (on_hopper && width == 16 && !gradient) {
    tiles.warps = 8;
    tiles.stage_rows = 256;
    tiles.polynomials = 1;
    tiles.resident_blocks = 2;
    return tiles;
  }
  // Wide heads in float32 need small tiles to fit.
  if (tiles.shared_bytes() > limits.shared_bytes) tiles.stage_rows = tiles.step;
  if (tiles.shared_bytes() > limits.shared_bytes) tiles.stages = 1;
  while (tiles.shared_bytes() > limits.shared_bytes) tiles.warps /= 2;
  const int sums = tiles.warp_rows * (width + tiles.step) / 32 * (gradient ? 2 : 1);
  tiles.resident_blocks = sums <= 64 || width == 16 ? 4 : (sums <= 96 ? 3 : 2);
  if (tiles.multiplier == Multiplier::tf32x3) tiles.resident_blocks = 2;  // it holds split operands
  return tiles;
}

Prepared AttentionProblem::plan_as(const AttentionTiles& tiles, const Limits& limits, Prepared call,
                                   bool pad_all) const {
  const PaddedHeads padded(*this, call, pad_all);
  padded.add_launch(*this, limits, call);

  const Runs& runs = params.runs;
  const bool dense = grouping == Attending::dense;
  const bool ordered = grouping == Attending::ordered;
  const i64 heads = params.batch_count();
  const auto tile_blocks =
      static_cast<int>(heads * (dense ? ceil_div(params.queries, tiles.held_rows())
                                      : ceil_div(runs.places, tiles.held_rows()) + runs.count));
  const bool rows_are_given =
      ordered && !patches && !runs.order.wide && runs.order.stride == 1 && runs.places > 0;
  // Such an order seldom leaves rows to clear, while the engine's patches leave all their padding.
  const i64 heads_per_thread = rows_are_given && runs.places >= params.queries ? heads : 1;
  const i64 to_tidy =
      dense ? 0
            : heads / heads_per_thread * std::max({params.queries, runs.places, runs.count + 1});
  const auto tidying_blocks = static_cast<int>(
      std::min<i64>(ceil_div<i64>(to_tidy, tiles.threads()), 2 * limits.multiprocessors));
  const std::size_t rows = call.reserve(ordered && !rows_are_given ? runs.places : 0, sizeof(int));
  const std::size_t first_places = call.reserve(ordered ? params.queries : 0, sizeof(int));
  const std::size_t terms = call.reserve(gradient ? heads * runs.places : 0, sizeof(QueryTerms));
  const std::size_t repeats =
      call.reserve(gradient && ordered ? 2 * heads * runs.places * params.width : 0, size_of(type));
  const std::size_t offsets = call.reserve(patches ? runs.count + 1 : 0, sizeof(int));
  const auto bind = [=, *this](const Buffers& buffers) {
    AttentionParams bound = writing_to(buffers);
    padded.redirect(bound, buffers);
    bound.tile_blocks = tile_blocks;
    bound.heads_per_thread = static_cast<int>(heads_per_thread);
    bound.rows_are_given = rows_are_given;
    bound.rows = rows_are_given ? static_cast<int*>(const_cast<void*>(bound.runs.order.data))
                                : buffers.scratch<int>(rows);
    bound.first_places = buffers.scratch<int>(first_places);
    bound.terms = buffers.scratch<QueryTerms>(terms);
    bound.repeats = buffers.scratch(repeats);
    if (patches) {
      bound.runs.offsets = {buffers.scratch(offsets), 1};
      bound.runs.order = {bound.rows, 1};
    }
    return bound;
  };

  const cuda::Module& module = module_of(tiles);
  if (patches) {
    call.launch({instantiate("attention/patches.cuh", place_threads, "Patches",
                             {{"cut_patches", place_threads}})},
                {blocks_for(runs.places, limits), place_threads},
                [=, unbound = *patches](const Buffers& buffers) {
                  Patches bound = unbound;
                  bound.offsets = buffers.scratch<int>(offsets);
                  bound.rows_of_places = buffers.scratch<int>(rows);
                  bound.first_places = buffers.scratch<int>(first_places);
                  return bound;
                });
  } else if (ordered) {
    call.launch({module, find_first_places}, {blocks_for(runs.places, limits), place_threads},
                bind);
  }
  call.launch({module, first_pass}, {tile_blocks + tidying_blocks, tiles.threads()}, bind);
  if (gradient) call.launch({module, key_gradient}, {tile_blocks, tiles.threads()}, bind);
  if (gradient && ordered)
    call.launch({module, add_repeats}, {blocks_for(heads * runs.places, limits), place_threads, 2},
                bind);
  return call;
}

}  // namespace vicino
