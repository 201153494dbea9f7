// One kernel serves every layout. The plan decides how wide its accesses are, and in which order
// its threads take the elements.
#include <bit>
#include <climits>

#include "ops/pointwise/pointwise.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

// Offsets and numbers are 32-bit in the kernel, and tiles may pad a space to nearly twice its size.
constexpr i64 most_in_a_launch = INT_MAX / 2;

constexpr int sector_bytes = 32;

// A part of the call that one launch can take.
struct Piece {
  Space space;
  Space::Offsets origin{};
};

void split(Piece piece, std::vector<Piece>& pieces) {
  const Space& space = piece.space;
  const auto reach_of = [&](int axis) {
    i64 stride = 1;
    for (const i64 other : space.axes[axis].strides) stride = std::max(stride, std::abs(other));
    return stride * (space.axes[axis].size - 1);
  };
  int longest = 0;
  i64 reach = 0;
  for (int axis = 0; axis < space.rank; ++axis) {
    reach += reach_of(axis);
    if (reach_of(axis) > reach_of(longest)) longest = axis;
  }
  if (std::max(reach, space.count()) <= most_in_a_launch) return pieces.push_back(piece);

  // The fastest axis is cut between vectors.
  Space::Axis& axis = piece.space.axes[longest];
  const i64 size = axis.size;
  const i64 half = size > 32 ? size / 32 * 16 : size / 2;
  axis.size = half;
  split(piece, pieces);
  axis.size = size - half;
  for (int track = 0; track < space.tracks; ++track)
    piece.origin[track] += half * axis.strides[track];
  split(piece, pieces);
}

// For a transposition: threads go `run` elements along the output's rows, and then along `across`,
// where an operand is contiguous. So a warp covers a tile, and uses whole sectors on both sides. A
// new last track is the coordinate along the rows, which the last tiles may pass the end of.
Space in_tiles(const Space& space, int across, int run) {
  Space tiles = space;
  const int coordinate = tiles.tracks++;
  Space::Axis rows = space.axes[0];
  rows.strides[coordinate] = 1;
  tiles.axes[0] = {run, rows.strides};
  tiles.axes[1] = space.axes[across];
  tiles.axes[2].size = ceil_div<i64>(rows.size, run);
  std::ranges::transform(rows.strides, tiles.axes[2].strides.begin(),
                         [&](i64 stride) { return stride * run; });
  tiles.rank = 3;
  for (int axis = 1; axis < space.rank; ++axis) {
    if (axis != across) tiles.axes[tiles.rank++] = space.axes[axis];
  }
  return tiles;
}

struct Planner {
  const Pointwise& op;
  Piece piece;
  PointwiseConfig config{};

  bool is_dense(int track) const {
    i64 stride = 1;
    for (int axis = 0; axis < piece.space.rank; stride *= piece.space.axes[axis++].size) {
      const Space::Axis& along = piece.space.axes[axis];
      if (along.size > 1 && along.strides[track] != stride) return false;
    }
    return true;
  }

  bool straddles(int width) const {
    return piece.space.rank > 1 && piece.space.axes[0].size % width != 0;
  }

  int access_of(int track, int width) const {
    const Space& space = piece.space;
    const TensorView& tensor = op.tensors[track];
    const bool aligned = piece.origin[track] % width == 0 && is_aligned(tensor, width);
    if (aligned && !config.tiled && is_dense(track)) return TrackAccess::dense;
    if (width == 1 || straddles(width)) return TrackAccess::strided;
    if (aligned && space.has_vectors(track, width, tensor)) return TrackAccess::vector;
    return space.axes[0].strides[track] == 0 ? TrackAccess::uniform : TrackAccess::strided;
  }

  // The output is always stored in whole vectors, of 16 bytes where it can be.
  int choose_width(bool transposes) const {
    int largest = 1;
    for (const TensorView& tensor : op.tensors)
      largest = std::max(largest, tensor.data == nullptr ? 1 : size_of(tensor.dtype));
    int width = std::min({16 / size_of(op.outputs[0].dtype), 32 / largest, 8});
    if (straddles(width) && width > 2 && !straddles(width / 2)) width /= 2;
    while (width > 1 &&
           (access_of(0, width) < TrackAccess::vector || (transposes && straddles(width))))
      width /= 2;
    return width;
  }

  // With shorter rows, a warp reads whole sectors as it is.
  bool transposes() const { return op.transposed_axis() > 0 && piece.space.axes[0].size > 8; }

  void add_launch(Prepared& call, const Pointwise::Bind& bind, int width) {
    const Formula& formula = *op.formula;
    const int bytes = size_of(op.outputs[0].dtype);
    PointwiseParams params{};
    if (transposes()) {
      params.limit = static_cast<int>(piece.space.axes[0].size);
      const int run = std::min(8 * width, 2 * sector_bytes / bytes);
      if (params.limit > run) piece.space = in_tiles(piece.space, op.transposed_axis(), run);
      config.tiled = params.limit > run;
    }
    config.length = static_cast<int>(formula.steps.size());
    std::ranges::transform(formula.steps, config.steps, &Step::packed);
    config.tracks = piece.space.tracks;
    config.width = width;
    config.repeats = std::min(32 / (width * bytes), 8);
    for (int track = 0; track < std::ssize(op.tensors); ++track) {
      const int access = config.accesses[track] = access_of(track, width);
      config.straddles |= straddles(width) && access != TrackAccess::dense;
    }
    if (config.straddles || config.length > 24) config.repeats = 1;

    params.count = static_cast<u32>(piece.space.count());
    piece.space.fill(params.walk);
    std::ranges::copy(op.sizes, params.sizes);
    std::ranges::copy(formula.numbers, params.numbers);
    Pointwise::Addresses addresses{};
    for (int track = 0; track < std::ssize(op.tensors); ++track) {
      const TensorView& tensor = op.tensors[track];
      const bool is_coordinate = track > 0 && formula.leaves[track - 1].code == Code::index;
      params.starts[track] = piece.origin[track] * (is_coordinate ? 1 : size_of(tensor.dtype));
      addresses[track] = tensor.data;
    }
    const int threads =
        block_size_for(params.count / width / config.repeats, most_pointwise_threads);
    const int blocks = ceil_div<int>(params.count / width, threads * config.repeats) +
                       int{params.count % width != 0};
    call.launch({instantiate("general/pointwise.cuh", config, "PointwiseParams",
                             {{"pointwise", most_pointwise_threads}})},
                {blocks, threads}, [params, addresses, bind](const Buffers& buffers) {
                  PointwiseParams bound = params;
                  Pointwise::Addresses all = addresses;
                  bind(buffers, all);
                  for (int track = 0; track < max_tracks; ++track)
                    bound.starts[track] += std::bit_cast<i64>(all[track]);
                  return bound;
                });
  }
};

void bind_output(const Buffers& buffers, Pointwise::Addresses& addresses) {
  addresses[0] = buffers.output(0);
}

}  // namespace

void Pointwise::add_launches(Prepared& call, const Bind& bind) const {
  std::vector<Piece> pieces;
  split({space}, pieces);
  for (const Piece& piece : pieces) {
    Planner planner{*this, piece};
    planner.add_launch(call, bind, planner.choose_width(planner.transposes()));
  }
}

Prepared Pointwise::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  if (!is_idle()) add_launches(call, bind_output);
  return call;
}

}  // namespace vicino::ops
