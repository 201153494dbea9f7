#include "ops/take/take.hpp"

#include "cpu/parallel.hpp"

namespace vicino::ops {

using namespace kernels;

Take::Take(const Args<TensorView>& args) : x(args.x) {
  device = x.device;
  check_input(x, "x", device);
  indexing = Indexing(x, args.indices, args.shape, args.wraps);
  outputs = {choose_output(args.out, indexing.layout,
                           indexing.layout.rank == x.rank ? x.strides : Strides{})};
  check_count(outputs[0], "the output");
  indexing.strides[IndexTrack::other] = outputs[0].strides;
  indexing.strides[IndexTrack::slot] = {};  // only Put needs it, and it keeps axes from merging
}

void Take::on_cpu(Buffers& buffers) const {
  if (is_idle()) return;
  Space elements = indexing.space(IndexTrack::other);
  // Rows such as a point's coordinates are too short to pay for a loop each.
  if (elements.axes[0].size <= 4 && elements.rank > 1)
    std::swap(elements.axes[0], elements.axes[1]);
  const Space::Axis& inner = elements.axes[0];
  const i64 x_step = inner.strides[IndexTrack::x], out_step = inner.strides[IndexTrack::other];
  const bool is_plain = indexing.has_plain_rows(elements);
  constexpr i64 task_elements = 1 << 14;
  const i64 pieces = ceil_div(inner.size, task_elements);  // of a row
  with_bytes(size_of(x.dtype), [&]<class T>(T) {
    const auto* from = static_cast<const T*>(x.data);
    const auto copy_piece = [&](i64 number) {
      const Space::Offsets offsets = elements.locate(pieces == 1 ? number : number / pieces, 1);
      const i64 first = pieces == 1 ? 0 : number % pieces * task_elements;
      const i64 end = std::min(first + task_elements, inner.size);
      T* to = buffers.output<T>(0) + offsets[IndexTrack::other];
      if (!is_plain) {
        return indexing.for_each_place(elements, offsets, first, end, [=](i64 i, auto place) {
          to[i * out_step] = from[place.offset];
        });
      }
      const T* row = from + indexing.place_of(offsets).offset;
      if (x_step == 1 && out_step == 1) {
        std::copy(row + first, row + end, to + first);
      } else {
        for (i64 i = first; i < end; ++i) to[i * out_step] = row[i * x_step];
      }
    };
    cpu::parallel_each(elements.count() / inner.size * pieces, ceil_div(task_elements, inner.size),
                       copy_piece);
  });
}

Prepared Take::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const Space elements = indexing.space(IndexTrack::other);
  const IndexingConfig config =
      indexing.config_for(elements, x, outputs[0], PutKind::replace, 16 / size_of(x.dtype));
  const auto& module =
      instantiate("general/take.cuh", config, "IndexingParams", {{"take", most_indexing_threads}});
  indexing.add_launch(call, {module}, elements.in_runs(config.width),
                      [from = x.data](const Buffers& buffers, IndexingParams& params) {
                        params.x = from;
                        params.other = buffers.output(0);
                      });
  return call;
}

}  // namespace vicino::ops
