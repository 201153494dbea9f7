#include "ops/box_iou/box_iou.hpp"

#include "boxes/boxes.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "vicino/boxes.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int lanes = 16;

// Discs that are tested together.
struct DiscBlock {
  float x[lanes], y[lanes], radius[lanes];

  bool any_meets(const Disc& disc, int (&meets)[lanes]) const {
    int any = 0;
#pragma omp simd reduction(| : any)
    for (int i = 0; i < lanes; ++i) any |= meets[i] = disc.meets({x[i], y[i], radius[i], 0});
    return any != 0;
  }
};

template <class Scalar>
void measure_all(const IouParams& params, const CuboidRows& a, const CuboidRows& b, Scalar* out) {
  const int columns = params.columns;
  const cpu::Buffer<Cuboid<Scalar>> others(columns);
  const cpu::Buffer<DiscBlock> blocks(ceil_div(columns, lanes));
  for (int i = 0; i < round_up(columns, lanes); ++i) {
    const Cuboid<Scalar> box = i < columns ? others[i] = b.at<Scalar>(i) : Cuboid<Scalar>{};
    const Disc disc = box.disc(params.overlap.counts(box));
    DiscBlock& block = blocks[i / lanes];
    block.x[i % lanes] = disc.x;
    block.y[i % lanes] = disc.y;
    block.radius[i % lanes] = disc.radius;
  }
  cpu::prefer_huge_pages(out, sizeof(Scalar) * params.rows * columns);
  cpu::parallel_each(params.rows, ceil_div(1 << 15, columns + 32), [&](int row) {
    const Cuboid<Scalar> box = a.at<Scalar>(row);
    const Disc disc = box.disc(params.overlap.counts(box));
    Scalar* line = out + i64{row} * columns;
    std::fill_n(line, columns, 0);
    for (int first = 0; first < columns; first += lanes) {
      int meets[lanes];
      if (!blocks[first / lanes].any_meets(disc, meets)) continue;
      for (int i = 0; i < lanes; ++i) {
        if (meets[i] != 0) line[first + i] = params.overlap.of(box, others[first + i]);
      }
    }
  });
}

}  // namespace

ops::BoxIou::BoxIou(const Args<TensorView>& args) : paired(args.paired) {
  device = args.a.device;
  const CuboidRows a = check_boxes(args.a, "a", device, "a");
  const CuboidRows b = check_boxes(args.b, "b", device, "a");
  params = {a.rows,
            b.rows,
            static_cast<int>(args.a.shape[0]),
            static_cast<int>(args.b.shape[0]),
            {args.bev, args.shared}};
  if (paired && params.rows != params.columns) {
    fail_value("a has ", params.rows, " boxes, and b has ", params.columns,
               "; with paired, both must have as many");
  }
  constexpr i64 max_pairs = 100'000'000'000;
  if (!paired && i64{params.rows} * params.columns > max_pairs) {
    fail_value("a has ", params.rows, " boxes, and b has ", params.columns, "; the limit is ",
               max_pairs, " pairs");
  }
  types = {a.type, b.type};
  outputs = layouts(args);
  if (args.out) bind(0, *args.out, "out");
}

void ops::BoxIou::on_cpu(Buffers& buffers) const {
  const CuboidRows a{params.a, types.points};
  const CuboidRows b{params.b, types.queries};
  with_scalar(types.scalar(), [&]<class Scalar>(Scalar) {
    Scalar* out = buffers.output<Scalar>(0);
    if (!paired) return measure_all(params, a, b, out);
    cpu::parallel_each(params.rows, 1024, [&](int row) {
      out[row] = params.overlap.of(a.at<Scalar>(row), b.at<Scalar>(row));
    });
  });
}

Prepared ops::BoxIou::plan(const Limits& limits) const {
  Prepared call = blank();
  // A small problem gets short tiles, in case most of its pairs must be measured.
  IouParams tiled = params;
  const int columns = std::max(params.columns, 1), across = ceil_div(columns, iou_tile_columns);
  tiled.tile_columns = std::min(round_up(ceil_div(columns, across), 32), columns);
  const int step = iou_threads / tiled.tile_columns;
  const i64 turns = i64{params.rows} * across / (step * 8 * limits.multiprocessors);
  tiled.tile_rows = std::min<int>(step * clamp<i64>(turns, 1, iou_turns), iou_tile_rows);
  const int blocks = paired ? ceil_div(params.rows, iou_threads)
                            : ceil_div(params.rows, tiled.tile_rows) *
                                  ceil_div(params.columns, tiled.tile_columns);
  call.launch({instantiate("boxes/iou.cuh", types, "IouParams",
                           {{"overlap_tiles", iou_threads, 4}, {"overlap_pairs", iou_threads}}),
               paired ? 1 : 0},
              {blocks, iou_threads}, [tiled](const Buffers& buffers) {
                IouParams bound = tiled;
                bound.out = buffers.output(0);
                return bound;
              });
  return call;
}

void box_iou(const TensorView& a, const TensorView& b, const TensorView& out,
             const BoxIouOptions& options, const Execution& execution) {
  run(ops::BoxIou({.a = a, .b = b, .bev = options.bev, .paired = options.paired, .out = {out}}),
      execution);
}

}  // namespace vicino
