#include "ops/put/put.hpp"

#include "cpu/buffer.hpp"
#include "cpu/element_loops.hpp"
#include "cpu/parallel.hpp"
#include "ops/pointwise/pointwise.hpp"

namespace vicino::ops {

using namespace kernels;

Put::Put(const Args<TensorView>& args) : x(args.x), values(args.values), kind(args.kind) {
  device = x.device;
  check_input(x, "x", device);
  check_input(values, "values", device);
  check_choice<int>(kind, PutKind::min, "kind", "PutKind");
  if (values.dtype != x.dtype)
    fail_type("values is ", values.dtype, "; it must be ", x.dtype, ", as x is");
  outputs = {choose_output(args.out, check_shape(sizes_of(x), x.dtype, device), x.strides)};
  check_count(outputs[0], "the output");

  const DType computed = public_type(computed_type(kernel_type(x.dtype)));
  const bool widens = kind != PutKind::replace && computed != x.dtype;
  target = widens ? choose_output({}, check_shape(sizes_of(x), computed, device), x.strides)
                  : outputs[0];
  indexing = Indexing(target, args.indices, args.shape, args.wraps);
  indexing.strides[IndexTrack::other] = broadcast(values, "values", sizes_of(indexing.layout));
  indexing.strides[IndexTrack::position] = TensorView(nullptr, x.dtype, args.shape).strides;
}

namespace {

// Calls `update(target's element, value)` in the order of the positions. With long rows, each
// thread reads all the indices, and writes its own share of the slots.
template <class To, class From, class Update>
void update_each(const Put& op, To* to, const From* values, Update update) {
  const Space elements = op.indexing.space(-1);
  if (elements.count() == 0) return;
  const i64 length = elements.axes[0].size;
  const i64 to_step = elements.axes[0].strides[IndexTrack::x];
  const i64 from_step = elements.axes[0].strides[IndexTrack::other];
  const bool is_plain = op.indexing.has_plain_rows(elements);
  const int shares = is_plain && length >= 32 ? cpu::threads_for(elements.count(), 1 << 16) : 1;
  cpu::parallel_for(shares, shares, [&](int share, int /*thread*/) {
    for (i64 row = 0, rows = elements.count() / length; row < rows; ++row) {
      const Space::Offsets offsets = elements.locate(row, 1);
      const From* from = values + offsets[IndexTrack::other];
      if (!is_plain) {
        op.indexing.for_each_place(elements, offsets, 0, length, [=](i64 i, auto place) {
          update(to[place.offset], from[i * from_step]);
        });
        continue;
      }
      const auto place = op.indexing.place_of(offsets);
      if (shares > 1 && i64{place.slot} * shares / op.indexing.slots != share) continue;
      if (To* start = to + place.offset; to_step == 1 && from_step == 1) {
#pragma omp simd
        for (i64 i = 0; i < length; ++i) update(start[i], from[i]);
      } else {
        for (i64 i = 0; i < length; ++i) update(start[i * to_step], from[i * from_step]);
      }
    }
  });
}

void copy_on_cpu(const TensorView& to, const TensorView& from) {
  Buffers buffers{.outputs = {to.data}};
  copy_into(to, from).on_cpu(buffers);
}

}  // namespace

void Put::on_cpu(Buffers& buffers) const {
  if (is_idle()) return;
  TensorView out = outputs[0], changed = target;
  out.data = changed.data = buffers.output(0);
  if (kind == PutKind::replace) {
    copy_on_cpu(out, x);
    return with_bytes(size_of(x.dtype), [&]<class T>(T) {
      update_each(*this, static_cast<T*>(out.data), static_cast<const T*>(values.data),
                  [](T& to, T value) { to = value; });
    });
  }

  // The values are widened too, so that there is a loop only for each computed type.
  const bool widens = target.dtype != x.dtype;
  const cpu::Buffer<int> wide(widens ? element_count(x) + element_count(values) : 0);
  if (widens) {
    changed.data = wide.data();
    const TensorView wide_values(&wide[element_count(x)], target.dtype, sizes_of(values));
    copy_on_cpu(changed, x);
    copy_on_cpu(wide_values, values);
    Put rest = *this;
    rest.x = rest.outputs[0] = changed;
    rest.values = wide_values;
    rest.indexing.strides[IndexTrack::other] =
        broadcast(wide_values, "values", sizes_of(indexing.layout));
    Buffers in_place{.outputs = {changed.data}};
    rest.on_cpu(in_place);
    return copy_on_cpu(out, changed);
  }
  if (out.data != x.data) copy_on_cpu(out, x);
  cpu::with_computed(kernel_type(x.dtype), [&]<Type type> {
    using T = Stored<type>;
    const auto combine = [&]<Code code> {
      update_each(*this, static_cast<T*>(out.data), static_cast<const T*>(values.data),
                  [](T& to, T value) { to = apply<code>(to, value); });
    };
    if (kind == PutKind::sum) combine.template operator()<Code::add>();
    if (kind == PutKind::max) combine.template operator()<Code::maximum>();
    if (kind == PutKind::min) combine.template operator()<Code::minimum>();
  });
}

Prepared Put::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const bool widens = target.dtype != x.dtype, replaces = kind == PutKind::replace;
  const std::size_t wide = call.reserve(widens ? element_count(x) : 0, size_of(target.dtype));
  const std::size_t winners = call.reserve(replaces ? indexing.slots : 0, sizeof(int));
  const auto target_in = [=](const Buffers& buffers) {
    return widens ? buffers.scratch(wide) : buffers.output(0);
  };
  using Addresses = Pointwise::Addresses;
  copy_into(target, x).add_launches(call, [=](const Buffers& buffers, Addresses& addresses) {
    addresses[0] = target_in(buffers);
  });

  if (!is_empty(indexing.layout)) {
    const Space elements = indexing.space(-1);
    const bool adds_floats = kind == PutKind::sum && target.dtype == DType::float32;
    const int most = replaces || adds_floats ? 16 / size_of(target.dtype) : 1;
    const IndexingConfig config = indexing.config_for(elements, target, values, kind, most);
    const auto& module =
        instantiate("general/put.cuh", config, "IndexingParams",
                    {{"put", most_indexing_threads}, {"claim_slots", most_indexing_threads}});
    const auto bind = [=, from = values.data](const Buffers& buffers, IndexingParams& params) {
      params.x = target_in(buffers);
      params.other = from;
      params.winners = buffers.scratch<int>(winners);
    };
    if (replaces) {
      const TensorView table(nullptr, DType::int32, {indexing.slots}, device);
      Pointwise({{}, "int32 number 0", {indexing.slots}, {}, {table}})
          .add_launches(call, [=](const Buffers& buffers, Addresses& addresses) {
            addresses[0] = buffers.scratch(winners);
          });
      indexing.add_launch(call, {module, 1}, indexing.space(-1, (1U << indexing.position_axes) - 1),
                          bind);
    }
    indexing.add_launch(call, {module, 0}, elements.in_runs(config.width), bind);
  }

  if (widens) {
    copy_into(outputs[0], stand_in(target))
        .add_launches(call, [=](const Buffers& buffers, Addresses& addresses) {
          addresses = {buffers.output(0), target_in(buffers)};
        });
  }
  return call;
}

}  // namespace vicino::ops
