// What the adapters of packed batches need. Each replaces a dozen of torch's small launches.
#pragma once

#include "call/prepared.hpp"
#include "packed/packed.hpp"

namespace vicino::ops {

template <class View>
struct CloudOffsetsArgs {
  View batch;  // each row's cloud, sorted
  Maybe<View> batch_y{};
  Maybe<SizeOf<View>> batch_size{};
  VICINO_FIELDS(CloudOffsetsArgs, batch, batch_y, batch_size)
};

// From one or two vectors of cloud numbers to their offsets, (clouds + 1, 2). It waits for the GPU.
struct CloudOffsets final : Operator {
  template <class View>
  using Args = CloudOffsetsArgs<View>;
  static constexpr OpInfo info{.name = "cloud_offsets", .outputs = {"offsets"}, .discrete = true};

  explicit CloudOffsets(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const SizeOf<View> entries = args.batch_size ? *args.batch_size + 1 : unknown_size<View>();
    return {layout(args.batch, 0, {entries, 2}, DType::int64)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  // Refuses bad numbers, allocates the output and returns the clouds.
  int finish_checks(const kernels::CloudNumbers::Summary (&summaries)[2], Buffers& buffers) const;

  kernels::CloudNumbers job_{};
  bool has_second_;
  std::optional<std::int64_t> clouds_;
};

template <class View>
struct SizeOffsetsArgs {
  View first, second;
  bool are_ends = false;
  VICINO_FIELDS(SizeOffsetsArgs, first, second, are_ends)
};

// The same from two vectors of the clouds' sizes or ends, with no wait.
struct SizeOffsets final : Operator {
  template <class View>
  using Args = SizeOffsetsArgs<View>;
  static constexpr OpInfo info{.name = "size_offsets", .outputs = {"offsets"}, .discrete = true};

  explicit SizeOffsets(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.first, 0, {args.first.shape[0] + 1, 2}, DType::int64)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::CloudSizes job_{};
};

template <class View>
struct FillBallsArgs {
  View found;  // by ball_query
  Into<View> out{};
  bool marks_empty = false;
  VICINO_FIELDS(FillBallsArgs, found, out, marks_empty)
};

// For empty balls, `out` keeps what it held.
struct FillBalls final : Operator {
  template <class View>
  using Args = FillBallsArgs<View>;
  static constexpr OpInfo info{
      .name = "fill_balls", .outputs = {"indices"}, .in_torch = false, .contiguous = {"found"}};

  explicit FillBalls(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.found, args.found.rank, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::BallFilling writing_to(const Buffers& buffers) const;

  kernels::BallFilling job_{};
};

// A search's results on a packed batch.
template <class View>
struct PackedNeighbours {
  View indices;
  Maybe<View> squares{};  // with these, a neighbour at a squared distance of 1e10 or more is none
  Maybe<View> point_offsets, query_offsets;  // both are needed
  SizeOf<View> point_count;
  VICINO_FIELDS(PackedNeighbours, indices, squares, point_offsets, query_offsets, point_count)
};

// Counts the indices through the whole batch.
struct BatchRows final : Operator {
  template <class View>
  using Args = PackedNeighbours<View>;
  static constexpr OpInfo info{.name = "batch_rows",
                               .outputs = {"rows"},
                               .discrete = true,
                               .contiguous = {"indices", "squares"}};

  explicit BatchRows(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.indices, 2, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::NeighbourRows job_;
};

template <class View>
struct BatchEdgesArgs {
  PackedNeighbours<View> neighbours;
  SizeOf<View> most;  // of one query
  bool drops_own_row = false;
  VICINO_FIELDS(BatchEdgesArgs, neighbours, most, drops_own_row)
};

// Lists the neighbours that exist, as queries and rows of the whole batch. It waits for the GPU.
struct BatchEdges final : Operator {
  template <class View>
  using Args = BatchEdgesArgs<View>;
  static constexpr OpInfo info{.name = "batch_edges",
                               .outputs = {"edges"},
                               .discrete = true,
                               .contiguous = {"indices", "squares"},
                               .counted_axis = 1};

  explicit BatchEdges(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.neighbours.indices, 0, {2, unknown_size<View>()}, DType::int64)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::NeighbourRows job_;
};

}  // namespace vicino::ops
