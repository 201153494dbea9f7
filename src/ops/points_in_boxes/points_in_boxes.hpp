// Which boxes hold each point, and which points each box holds. The boxes take the place of a
// search's queries.
#pragma once

#include "boxes/members_params.hpp"
#include "points/search.hpp"

namespace vicino::ops {

template <class View>
struct PointsWithBoxes {
  Searched<View> among;
  View boxes;
  Maybe<View> query_lengths{}, query_offsets{};
  double margin = 0;  // for the adapters: footprints grow by this on each side
  VICINO_FIELDS(PointsWithBoxes, among, boxes, query_lengths, query_offsets, margin)
};

template <class View>
struct PointsInBoxesArgs {
  PointsWithBoxes<View> batch;
  bool with_flags = false;  // for each point and box, whether it is inside
  VICINO_FIELDS(PointsInBoxesArgs, batch, with_flags)
};

struct PointsInBoxes final : Operator {
  template <class View>
  using Args = PointsInBoxesArgs<View>;
  static constexpr OpInfo info{
      .name = "points_in_boxes", .outputs = {"lowest", "flags"}, .discrete = true};

  explicit PointsInBoxes(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& points = args.batch.among.points;
    std::vector views{per_row(points, {}, DType::int32)};
    if (args.with_flags)
      views.push_back(per_row(points, {size_from_end(args.batch.boxes, 2)}, DType::boolean));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::PointsAndBoxes batch;
  kernels::CoordinateTypes types;
};

template <class View>
struct BoxMembersArgs {
  PointsWithBoxes<View> batch;
  SizeOf<View> max_points = 0;
  std::array<std::int64_t, 3> grid{1, 1, 1};
  // With 3 it is a ball, and with 2 a cylinder along its length. The height is the diameter.
  std::int64_t round_axes = 0;
  // A point on a far face is in the last cell of that axis. Otherwise it spills into the next line.
  bool clamps_axes = true;
  Maybe<View> rotations{};  // (boxes, 9), in the boxes' type; they replace the yaws
  VICINO_FIELDS(BoxMembersArgs, batch, max_points, grid, round_axes, clamps_axes, rotations)
};

// For the adapters' RoI pooling, vector pooling and cylinder query. A grid divides each box. Each
// cell gets its lowest rows of the batch, padded with -1, and its number of points before that cap.
struct BoxMembers final : Operator {
  template <class View>
  using Args = BoxMembersArgs<View>;
  static constexpr OpInfo info{
      .name = "box_members", .outputs = {"members", "counts"}, .discrete = true};

  explicit BoxMembers(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const SizeOf<View> cells = args.grid[0] * args.grid[1] * args.grid[2];
    return {per_row(args.batch.boxes, {cells, args.max_points}, DType::int32),
            per_row(args.batch.boxes, {cells}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::BoxMembersParams params;
  kernels::CoordinateTypes types;
};

// It sets the call's device, and notes its lengths and offsets.
kernels::PointsAndBoxes check_points_and_boxes(const PointsWithBoxes<TensorView>& args,
                                               Operator& call, kernels::CoordinateTypes& types);

}  // namespace vicino::ops
