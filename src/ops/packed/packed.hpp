// What the adapters of packed batches need. Each replaces a dozen of torch's small launches.
#pragma once

#include "call/prepared.hpp"
#include "packed/packed.hpp"

namespace vicino::ops {

// From one or two sorted vectors of cloud numbers to their offsets, (clouds + 1, 2). It waits for
// the GPU, and gets its output from Buffers::allocate.
struct CloudOffsets final : Operator {
  CloudOffsets(const TensorView& first, const std::optional<TensorView>& second,
               std::optional<std::int64_t> clouds);

  template <class View>
  static std::vector<View> layouts(const View& numbers, const SizeOf<View>& entries) {
    return {layout(numbers, 0, {entries, 2}, DType::int64)};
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

// The same from two vectors of the clouds' sizes or ends, with no wait.
struct SizeOffsets final : Operator {
  SizeOffsets(const TensorView& first, const TensorView& second, bool are_ends);

  template <class View>
  static std::vector<View> layouts(const View& sizes) {
    return CloudOffsets::layouts(sizes, sizes.shape[0] + 1);
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::CloudSizes job_{};
};

// Its output, which the caller binds, keeps what it held for empty balls.
struct FillBalls final : Operator {
  FillBalls(const TensorView& found, bool marks_empty);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::BallFilling writing_to(const Buffers& buffers) const;

  kernels::BallFilling job_{};
};

struct EdgeOptions {
  std::int64_t most;  // of one query
  bool drops_own_row;
};

// Counts a search's indices through the whole batch. With `edges`, it lists the neighbours that
// exist, as int64 queries and then as many rows, waits for the GPU and allocates likewise.
struct BatchRows final : Operator {
  BatchRows(const TensorView& indices, const std::optional<TensorView>& squares,
            const TensorView& point_offsets, const TensorView& query_offsets,
            const std::optional<EdgeOptions>& edges);

  template <class View>
  static std::vector<View> layouts(const View& indices, const SizeOf<View>* listed) {
    if (listed != nullptr) return {layout(indices, 0, {*listed}, DType::int64)};
    return {layout(indices, 2, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

 private:
  kernels::NeighbourRows job_{};
  bool lists_edges_;
};

}  // namespace vicino::ops
