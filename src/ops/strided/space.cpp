#include "ops/strided/space.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace vicino::ops {

Space::Space(std::span<const std::int64_t> shape, std::span<const Strides> strides, int leader,
             unsigned mask)
    : tracks(static_cast<int>(strides.size())) {
  // An axis that the leader repeats along comes last.
  const auto step_of = [&](int axis) {
    return leader < 0 ? 0 : static_cast<std::uint64_t>(std::abs(strides[leader][axis])) - 1;
  };
  std::array<int, TensorView::max_rank> order{};
  int kept = 0;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if ((mask >> axis & 1) == 0 || shape[axis] == 1) continue;
    int place = kept++;
    for (; place > 0 && step_of(order[place - 1]) > step_of(axis); --place)
      order[place] = order[place - 1];
    order[place] = axis;
  }
  for (const int axis : std::span(order).first(kept)) {
    bool continues = rank > 0;
    for (int track = 0; continues && track < tracks; ++track)
      continues = strides[track][axis] == axes[rank - 1].strides[track] * axes[rank - 1].size;
    if (!continues) {
      for (int track = 0; track < tracks; ++track) axes[rank].strides[track] = strides[track][axis];
      ++rank;
    }
    axes[rank - 1].size *= shape[axis];
  }
  rank = std::max(rank, 1);
}

kernels::i64 Space::count() const {
  std::int64_t product = 1;
  for (int axis = 0; axis < rank; ++axis) product *= axes[axis].size;
  return product;
}

Space::Offsets Space::locate(std::int64_t number, int first_axis) const {
  Offsets offsets{};
  for (int axis = first_axis; axis < rank && number > 0; ++axis) {
    const std::int64_t coordinate = axis + 1 == rank ? number : number % axes[axis].size;
    number = axis + 1 == rank ? 0 : number / axes[axis].size;
    for (int track = 0; track < tracks; ++track)
      offsets[track] += coordinate * axes[axis].strides[track];
  }
  return offsets;
}

bool Space::steps_by(int track, int width, int first_axis) const {
  for (int axis = first_axis; axis < rank; ++axis) {
    if (axes[axis].strides[track] % width != 0) return false;
  }
  return true;
}

bool Space::has_vectors(int track, int width, const TensorView& tensor) const {
  return width == 1 || (axes[0].strides[track] == 1 && axes[0].size % width == 0 &&
                        steps_by(track, width, 1) && is_aligned(tensor, width));
}

Space Space::in_runs(int width) const {
  Space runs = *this;
  runs.axes[0].size /= width;
  for (kernels::i64& stride : runs.axes[0].strides) stride *= width;
  return runs;
}

int block_size_for(kernels::i64 threads, int most) {
  constexpr int quickly_started = 2500;  // blocks
  int size = 128;
  while (size < most && threads > size * quickly_started) size *= 2;
  return size;
}

bool is_aligned(const TensorView& tensor, int width) {
  const int bytes = std::min(16, width * size_of(tensor.dtype));
  return std::bit_cast<std::uintptr_t>(tensor.data) % bytes == 0;
}

}  // namespace vicino::ops
