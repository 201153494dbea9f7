#include "ops/points_in_boxes/points_in_boxes.hpp"

#include "boxes/boxes.hpp"
#include "index/box.hpp"
#include "points/cpu_rows.hpp"
#include "vicino/boxes.hpp"

namespace vicino {
namespace {

using namespace kernels;

// One cloud's boxes.
template <class Scalar>
class BoxTable {
 public:
  BoxTable(const PointsAndBoxes& batch, Type type, const Cloud& boxes)
      : words_(ceil_div(boxes.size, 32)), masks_(std::size_t{2} * slab_count * words_) {
    i64 exponents = 0;
    int counted = 0;
    for (int box = 0; box < boxes.size; ++box) {
      const auto& frame = frames_.emplace_back(batch.frame<Scalar>(type, boxes, box));
      const int exponent = Slabs::exponent_of(frame, frame.disc());
      exponents += exponent;
      counted += exponent > 0 ? 1 : 0;
    }
    slabs_ = Slabs::of(exponents, counted);
    for (int box = 0; box < boxes.size; ++box) {
      const Disc disc = frames_[box].disc();
      if (disc.radius >= 0) {
        around_.add({{disc.x - disc.radius, disc.y - disc.radius, 0},
                     {disc.x + disc.radius, disc.y + disc.radius, 0}});
      }
      slabs_.for_each(
          disc, [&](int axis, int slab) { masks_[line(axis, slab) + box / 32] |= 1U << box % 32; });
    }
  }

  int find(const InsideParams& params, const Point<Scalar>& point, int row) const {
    const float x = nearest_float(point.x);
    const float y = nearest_float(point.y);
    if (x < around_.low.x || x > around_.high.x || y < around_.low.y || y > around_.high.y ||
        !point.valid())
      return -1;
    const u32* along_x = masks_.data() + line(0, slabs_.at(point.x));
    const u32* along_y = masks_.data() + line(1, slabs_.at(point.y));
    int found = -1;
    for (int word = 0; word < words_; ++word) {
      if (const u32 bits = along_x[word] & along_y[word]; bits != 0)
        found = params.test(point, row, bits, &frames_[32 * word], 32 * word, found);
    }
    return found;
  }

 private:
  std::size_t line(int axis, int slab) const { return words_ * (std::size_t{2} * slab + axis); }

  int words_;
  std::vector<u32> masks_;
  std::vector<BoxFrame<Scalar>> frames_;
  Slabs slabs_{};
  kernels::Box<float> around_ = kernels::Box<float>::empty();  // all footprints
};

}  // namespace

PointsAndBoxes ops::check_points_and_boxes(const PointsWithBoxes<TensorView>& args, Operator& call,
                                           CoordinateTypes& types) {
  static constexpr CloudNames names{"boxes", true, "7"};
  const CheckedClouds points = check_points(args.among, call);
  if (points.clouds.axes != 3)
    fail_value("points has shape ", shape_of(points.xyz), "; boxes need 3 coordinates");
  const CheckedClouds boxes = check_clouds(
      in_batch(args.boxes, args.query_lengths, args.query_offsets, names), names, &call);
  check_tensor(args.boxes, "boxes", call.device, "points");
  check_box_columns(args.boxes, "boxes");
  const Batch& of_points = points.clouds.batch;
  const Batch& of_boxes = boxes.clouds.batch;
  if (of_points.packed != of_boxes.packed || of_points.clouds != of_boxes.clouds ||
      points.xyz.rank != boxes.xyz.rank) {
    const auto describe = [](const CheckedClouds& rows) {
      const Batch& batch = rows.clouds.batch;
      return concat(shape_of(rows.xyz),
                    batch.packed ? concat(" in ", batch.clouds, " clouds") : "");
    };
    fail_value("boxes has shape ", describe(boxes), ", but points has shape ", describe(points),
               "; both must be one cloud, or as many clouds along a first axis, or be packed with "
               "point_offsets and query_offsets");
  }
  check_radius(args.margin, "margin");
  types = {kernel_type(points.xyz.dtype), kernel_type(boxes.xyz.dtype)};
  return {points.clouds, boxes.clouds, args.margin};
}

ops::PointsInBoxes::PointsInBoxes(const Args<TensorView>& args) {
  batch = check_points_and_boxes(args.batch, *this, types);
  outputs = layouts(args);
}

void ops::PointsInBoxes::on_cpu(Buffers& buffers) const {
  const InsideParams params{batch, 0, buffers.output<int>(0), buffers.output<bool>(1)};
  if (params.flags != nullptr) cpu::fill(params.flags, 0, element_count(outputs[1]));
  with_scalar(types.scalar(), [&]<class Scalar>(Scalar) {
    std::vector<BoxTable<Scalar>> tables;
    tables.reserve(batch.boxes.batch.clouds);
    for (int id = 0; id < batch.boxes.batch.clouds; ++id)
      tables.emplace_back(batch, types.queries, batch.boxes.batch.cloud(id));
    cpu::for_all_rows<Scalar>(batch.points, types.points,
                              [&](const Cloud& cloud, int row, const Point<Scalar>& point) {
                                params.lowest[row] = tables[cloud.id].find(params, point, row);
                              });
  });
}

Prepared ops::PointsInBoxes::plan(const Limits& limits) const {
  Prepared call = blank();
  if (outputs.size() > 1) add_clearing(call, {{.output = 1}});
  // Every block builds the slabs, so there are only enough blocks to fill the GPU.
  const int rows = batch.points.batch.rows;
  const int block_rows =
      round_up(ceil_div(std::max(rows, 1), 2 * limits.multiprocessors), inside_threads);
  call.launch(
      {instantiate("boxes/inside.cuh", types, "InsideParams",
                   {checking({"find_boxes", inside_threads, 2})})},
      {ceil_div(rows, block_rows), inside_threads}, [=, batch = batch](const Buffers& buffers) {
        return InsideParams{batch, block_rows, buffers.output<int>(0), buffers.output<bool>(1)};
      });
  return call;
}

void points_in_boxes(const vicino::Clouds& points, const vicino::Clouds& boxes,
                     const TensorView& out, const Execution& execution) {
  ops::PointsInBoxes call(
      {.batch = {ops::searched(points), boxes.xyz(), boxes.lengths(), boxes.offsets()}});
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
