#include "ops/strided/indexing.hpp"

#include <bit>

namespace vicino::ops {

using namespace kernels;

Indexing::Indexing(const TensorView& x, const std::vector<Maybe<TensorView>>& all,
                   std::span<const std::int64_t> shape, bool wraps)
    : position_axes(static_cast<int>(shape.size())) {
  const int indexed = check_size(std::ssize(all), "the number of indices", 0, x.rank);
  std::vector sizes(shape.begin(), shape.end());
  sizes.insert(sizes.end(), x.shape.begin() + indexed, x.shape.begin() + x.rank);
  layout = check_shape(sizes, x.dtype, x.device);
  check_count(layout, "the indexed part of x");
  std::copy(x.strides.begin() + indexed, x.strides.begin() + x.rank,
            strides[IndexTrack::x].begin() + position_axes);

  indices.wraps = wraps;
  for (int axis = indexed - 1; axis >= 0; slots *= x.shape[axis--]) {
    if (!all[axis]) {
      if (axis >= position_axes || shape[axis] > x.shape[axis]) {
        fail_value(
            "index ", axis,
            " is absent, so shape needs that axis, and no larger than in x, which has shape ",
            shape_of(x));
      }
      strides[IndexTrack::x][axis] = x.strides[axis];
      strides[IndexTrack::slot][axis] = slots;
      continue;
    }
    const TensorView& index = *all[axis];
    check_input(index, "an index", x.device);
    if (index.dtype != DType::int32 && index.dtype != DType::int64)
      fail_type("index ", axis, " is ", index.dtype, "; it must be int32 or int64");
    strides[IndexTrack::first_index + indices.count] = broadcast(index, "an index", shape);
    indices.all[indices.count++] = {index.data, index.dtype == DType::int64,
                                    static_cast<int>(x.shape[axis]),
                                    static_cast<int>(x.strides[axis]), static_cast<int>(slots)};
  }
}

Space Indexing::space(int leader, unsigned mask) const {
  return {sizes_of(layout), std::span(strides).first(IndexTrack::first_index + indices.count),
          leader, mask};
}

bool Indexing::has_plain_rows(const Space& elements) const {
  const auto steps = std::span(elements.axes[0].strides).subspan(IndexTrack::first_index);
  return std::ranges::all_of(steps, [](i64 step) { return step == 0; });
}

IndexTensors::Place Indexing::place_of(const Space::Offsets& offsets) const {
  const auto place = indices.find(indices.count, [&](int track) { return offsets[track]; });
  if (!place.is_valid) refuse(place.bad_index);
  return place;
}

void Indexing::refuse(std::int64_t index) {
  fail_value("indices holds ", index, ", which is out of range for its axis of x");
}

IndexingConfig Indexing::config_for(const Space& elements, const TensorView& x,
                                    const TensorView& other, PutKind kind, int most) const {
  const auto has_vectors = [&](int width) {
    return elements.has_vectors(IndexTrack::x, width, x) &&
           elements.has_vectors(IndexTrack::other, width, other) &&
           std::all_of(indices.all, indices.all + indices.count,
                       [&](const auto& one) { return one.stride % width == 0; });
  };
  int width = has_plain_rows(elements) ? most : 1;
  while (!has_vectors(width)) width /= 2;
  constexpr std::array by_size{Type::uint8, Type::uint16, Type::int32, Type::int64};
  const Type type = kind == PutKind::replace ? by_size[std::countr_zero<u32>(size_of(other.dtype))]
                                             : kernel_type(other.dtype);
  return {type, width, indices.count, kind};
}

void Indexing::add_launch(Prepared& call, cuda::KernelRef kernel, const Space& runs,
                          const Bind& bind) const {
  IndexingParams params{};
  params.count = static_cast<u32>(runs.count());
  params.indices = indices;
  runs.fill(params.walk);
  const int threads = block_size_for(params.count, most_indexing_threads);
  call.launch(kernel, {static_cast<int>(ceil_div<i64>(params.count, threads)), threads},
              [params, bind](const Buffers& buffers) {
                IndexingParams bound = params;
                bound.reporter = buffers.reporter;
                bind(buffers, bound);
                return bound;
              });
}

}  // namespace vicino::ops
