#include "boxes/boxes.hpp"
#include "cpu/parallel.hpp"
#include "ops/points_in_boxes/points_in_boxes.hpp"
#include "points/cpu_grid.hpp"

namespace vicino {
namespace {

using namespace kernels;

BoxMembersParams with_outputs(BoxMembersParams params, const Buffers& buffers) {
  params.members = buffers.output<int>(0);
  params.counts = buffers.output<int>(1);
  return params;
}

// `points` has the batch's rows in their own order.
template <class Scalar>
void list_members(const BoxMembersParams& params, Type type, const cpu::Columns<Scalar>& points,
                  int box_row) {
  const i64 first_list = i64{box_row} * params.cells();
  int* counts = params.counts + first_list;
  int* members = params.members + first_list * params.most;
  std::fill_n(counts, params.cells(), 0);
  std::fill_n(members, i64{params.cells()} * params.most, -1);
  const Cloud boxes = params.batch.boxes.batch.cloud_at(box_row);
  if (!boxes.holds(box_row)) return;
  const Cloud cloud = params.batch.points.batch.cloud(boxes.id);
  const DividedBox<Scalar> box(params, type, boxes, box_row);

  // A vector search in the ball around the box leaves few points to test. A matrix that is no
  // rotation has no such ball.
  const Point<Scalar>& half = box.frame.half;
  const Scalar limit = params.rotations.data != nullptr
                           ? infinity<Scalar>()
                           : Scalar(1.001) * squared_length(half.x, half.y, half.z);
  const auto measure = cpu::supported_loops().front()->of<Scalar>().measure;
  constexpr int stretch = 1024;
  for (int first = cloud.first_row, end = first + cloud.size; first < end; first += stretch) {
    Scalar squares[stretch + cpu::vector_slack];
    int rows[stretch + cpu::vector_slack];
    const int near = measure(points, {first, std::min(first + stretch, end)}, box.frame.centre,
                             limit, squares, rows);
    for (const int row : std::span(rows, near)) {
      const int cell = box.cell_of(points.point(row));
      if (cell < 0) continue;
      if (const int slot = counts[cell]++; slot < params.most)
        members[i64{cell} * params.most + slot] = row;
    }
  }
}

}  // namespace

ops::BoxMembers::BoxMembers(const Args<TensorView>& args) : params{} {
  params.batch = check_points_and_boxes(args.batch, *this, types);
  for (int axis = 0; axis < 3; ++axis)
    params.grid[axis] = check_size(args.grid[axis], "a side of grid", 1, 1024);
  params.most = check_size(args.max_points, "max_points", 0, max_rows);
  params.round_axes = check_size(args.round_axes, "round_axes", 0, 3);
  params.clamps_axes = args.clamps_axes;
  if (args.rotations) {
    const TensorView& boxes = args.batch.boxes;
    check_like(*args.rotations, "rotations",
               layout(boxes, 0, {params.batch.boxes.batch.rows, 9}, boxes.dtype), "points");
    params.rotations = strided(*args.rotations);
  }
  check_table_size(1.0 * params.batch.boxes.batch.rows * params.cells(), params.most);
  outputs = layouts(args);
}

void ops::BoxMembers::on_cpu(Buffers& buffers) const {
  const BoxMembersParams job = with_outputs(params, buffers);
  const int work = job.batch.points.batch.capacity + job.cells() + 1;
  std::visit(
      [&](const auto& points) {
        cpu::parallel_each(job.batch.boxes.batch.rows, ceil_div(1 << 18, work), [&](int row) {
          list_members(job, types.queries, points.columns(), row);
        });
      },
      cpu::build_grid(job.batch.points, types, std::nullopt));
}

Prepared ops::BoxMembers::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  add_clearing(call, {{.output = 0, .word = ~0U}, {.output = 1}});
  call.launch(
      {instantiate("boxes/members.cuh", types, "BoxMembersParams",
                   {checking({"list_box_members", box_member_threads})})},
      {ceil_div(params.batch.boxes.batch.rows, box_member_threads / 32), box_member_threads},
      [params = params](const Buffers& buffers) { return with_outputs(params, buffers); });
  return call;
}

}  // namespace vicino
