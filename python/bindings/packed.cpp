// The adapters' operators. Each has a `fake`, which takes traced tensors.
#include "ops/packed/packed.hpp"

#include "arrays.hpp"
#include "operators.hpp"
#include "scalars.hpp"
#include "traced.hpp"

namespace vicino::python {

void bind_packed(nb::module_& module) {
  using Any = nb::handle;
  define(module, "cloud_offsets", [](Any first, Any second, Any clouds) {
    Arrays arrays(first, "batch");
    const auto count =
        clouds.is_none() ? std::nullopt : std::optional(read_integer(clouds, "batch_size"));
    return execute(
        prepare(ops::CloudOffsets(arrays.first.view, arrays.read_any(second, "batch_y"), count)),
        arrays.first);
  });
  define(module, "fake_cloud_offsets", [](Any numbers, nb::object entries) {
    return fake(ops::CloudOffsets::layouts<Traced>({numbers, "batch"}, Symbol(std::move(entries))));
  });

  define(module, "size_offsets", [](Any first, Any second, bool are_ends) {
    Arrays arrays(first, "a batch's sizes");
    return execute(prepare(ops::SizeOffsets(arrays.first.view,
                                            arrays.read(second, "a batch's sizes"), are_ends)),
                   arrays.first);
  });
  define(module, "fake_size_offsets",
         [](Any sizes) { return fake(ops::SizeOffsets::layouts<Traced>({sizes, "sizes"})); });

  define(module, "fill_balls", [](Any indices, Any found, bool marks_empty) {
    Arrays arrays(found, "the balls");
    ops::FillBalls call(arrays.first.view, marks_empty);
    call.bind(0, arrays.read(indices, "idx"), "idx");
    execute(prepare(call), arrays.first);
  });

  // With a `most`, it lists edges.
  define(module, "batch_rows",
         [](Any indices, Any squares, Any point_offsets, Any query_offsets, Any most,
            bool drops_own_row) {
           Arrays arrays(indices, "indices");
           std::optional<ops::EdgeOptions> edges;
           if (!most.is_none()) edges = {read_integer(most, "max_num_neighbors"), drops_own_row};
           const ops::BatchRows call(arrays.first.view, arrays.read_any(squares, "squares"),
                                     arrays.read(point_offsets, "point_offsets"),
                                     arrays.read(query_offsets, "query_offsets"), edges);
           return execute(prepare(call), arrays.first);
         });
  define(module, "fake_batch_rows", [](Any indices, nb::object listed) {
    const bool lists = !listed.is_none();
    const Symbol size(std::move(listed));
    return fake(ops::BatchRows::layouts<Traced>({indices, "indices"}, lists ? &size : nullptr));
  });
}

}  // namespace vicino::python
