#include "ops/reduce/reduce.hpp"

#include <bit>

namespace vicino::ops {

using namespace kernels;

Reduction::Reduction(const Args<TensorView>& args) : x(args.x), kind(args.kind) {
  device = x.device;
  check_input(x, "x", device);
  check_choice<int>(kind, ReduceKind::prod, "kind", "ReduceKind");
  const DType dtype = args.dtype.value_or(finds_index(kind) ? DType::int64 : x.dtype);
  if (kind == ReduceKind::mean) check_floating(dtype, "the output of a mean");
  if (finds_index(kind)) check_size(std::ssize(args.axes), "the number of axes", 1, 1);

  TensorView needed = check_shape(sizes_of(x), dtype, device);
  unsigned mask = 0;
  for (const i64 listed : args.axes) {
    const int axis = check_axis(listed, x, "an entry of axes");
    if ((mask >> axis & 1) != 0) fail_value("axes holds axis ", axis, " twice");
    if (axis < x.rank && x.shape[axis] == 0 && code_of(kind) >= Code::maximum)
      fail_value("x has shape ", shape_of(x), "; an empty axis has no maximum or minimum");
    mask |= 1U << axis;
    needed.shape[axis] = 1;
  }
  outputs = {choose_output(args.out, needed, x.strides)};
  check_count(outputs[0], "the output");
  const std::array strides{x.strides, outputs[0].strides};
  kept = Space(sizes_of(x), strides, 0, ~mask);
  reduced = Space(sizes_of(x), std::span(strides).first(1), 0, mask);
}

bool Reduction::is_along_rows() const {
  const auto step = [](const Space& space) {
    return static_cast<u64>(std::abs(space.axes[0].strides[0])) - 1;
  };
  return kept.count() == 1 || step(reduced) < step(kept);
}

namespace {

int bits_for(i64 count) { return std::bit_width(static_cast<u64>(std::max<i64>(count, 1) - 1)); }

// How many of a block's threads share a result, as a power of two. Each should have several loads
// in flight, and adjacent threads should read a few whole sectors.
int sharing_bits(const ReduceConfig& config, i64 results, i64 terms, const Limits& limits) {
  constexpr int thread_bits = std::bit_width(unsigned{reduce_threads}) - 1;
  const int load_bytes = config.width * size_of(config.type);
  if (config.along_rows) {
    const int adjacent = bits_for(std::min<i64>(terms / 2, 32 / load_bytes));
    return std::clamp(bits_for(ceil_div<i64>(terms, reduce_loads)), adjacent, thread_bits);
  }
  const int adjacent = bits_for(std::min<i64>(results, 64 / load_bytes));
  const int filling = bits_for(i64{limits.multiprocessors} * 512 / results);
  return std::min({filling, bits_for(terms / 4), thread_bits - adjacent});
}

}  // namespace

Prepared Reduction::plan(const Limits& limits) const {
  Prepared call = blank();
  ReduceConfig config{.type = kernel_type(x.dtype),
                      .out = kernel_type(outputs[0].dtype),
                      .kind = kind,
                      .width = std::min(16 / size_of(x.dtype), 8),
                      .along_rows = is_along_rows(),
                      .stores_whole = true};
  const Space& fastest = config.along_rows ? reduced : kept;
  const Space& other = config.along_rows ? kept : reduced;
  while (!fastest.has_vectors(0, config.width, x) || !other.steps_by(0, config.width))
    config.width /= 2;
  const int run = config.along_rows ? 1 : config.width;
  config.stores_whole = kept.has_vectors(1, run, outputs[0]);

  ReduceParams params{};
  params.from = x.data;
  params.count = static_cast<int>(reduced.count());
  params.out_stride = static_cast<int>(kept.axes[0].strides[1]);
  params.results = static_cast<u32>(kept.count() / run);
  params.terms = params.count / (config.width / run);
  kept.in_runs(run).fill(params.kept);
  reduced.in_runs(config.width / run).fill(params.reduced);

  const auto& module =
      instantiate("general/reduce.cuh", config, "ReduceParams",
                  {{"reduce_terms", reduce_threads}, {"reduce_slices", reduce_threads}});
  const auto blocks_for = [&](int shared_bits) {
    params.kept_bits = bits_for(reduce_threads) - shared_bits;
    return static_cast<int>(ceil_div<i64>(params.results, 1 << params.kept_bits));
  };
  const int shared_bits = sharing_bits(config, params.results, params.terms, limits);
  const int blocks = blocks_for(shared_bits);

  // A second launch costs about as much as this many rounds of loads.
  constexpr int rounds_of_a_launch = 4;
  const i64 round_terms = reduce_loads << shared_bits;
  const i64 rounds = ceil_div<i64>(params.terms, round_terms);
  const i64 wanted = rounds > rounds_of_a_launch ? 4 * limits.multiprocessors / blocks : 1;
  const i64 slice_rounds = ceil_div<i64>(rounds, wanted > 2 ? wanted : 1);
  const int slices = rounds == 0 ? 1 : static_cast<int>(ceil_div(rounds, slice_rounds));
  params.slice_terms = static_cast<u32>(slice_rounds * round_terms);

  constexpr int partial_bytes = 16;  // a float64 and an index, at most
  const std::size_t partials = call.reserve(slices > 1 ? slices * kept.count() : 0, partial_bytes);
  call.launch({module, 0}, {blocks, reduce_threads, slices}, [=](const Buffers& buffers) {
    ReduceParams bound = params;
    bound.out = buffers.output(0);
    if (slices > 1) bound.slices = buffers.scratch(partials);
    return bound;
  });
  if (slices == 1) return call;

  params.terms = params.slice_terms = slices;
  const int last_blocks = blocks_for(bits_for(std::min(slices, reduce_threads)));
  call.launch({module, 1}, {last_blocks, reduce_threads}, [=](const Buffers& buffers) {
    ReduceParams bound = params;
    bound.from = buffers.scratch(partials);
    bound.out = buffers.output(0);
    return bound;
  });
  return call;
}

}  // namespace vicino::ops
