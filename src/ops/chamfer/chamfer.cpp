#include "ops/chamfer/chamfer.hpp"

#include "nearest/chamfer_params.hpp"

namespace vicino {
namespace {

using namespace kernels;

int rows_in_a_cloud(const ops::Knn& search) {
  return static_cast<int>(ops::size_from_end(search.outputs[0], 2));
}

ops::Chamfer checked(const vicino::Clouds& points, const vicino::Clouds& queries) {
  if (points.offsets() || queries.offsets())
    fail_value("points or queries is a packed batch; chamfer takes only full and padded ones");
  return ops::Chamfer({points.xyz(), queries.xyz(), points.lengths(), queries.lengths()});
}

}  // namespace

ops::Chamfer::Chamfer(const Args<TensorView>& args)
    : searches{Knn({{{args.points, args.point_lengths}, args.queries, args.query_lengths}, 1}),
               Knn({{{args.queries, args.query_lengths}, args.points, args.point_lengths}, 1})} {
  device = searches[0].device;
  tables = searches[0].tables;
  outputs = layouts(args);
}

void ops::Chamfer::on_cpu(Buffers& buffers) const {
  const auto add_means = [&]<class Scalar>(Scalar* distances) {
    const auto clouds = static_cast<int>(element_count(outputs[0]));
    std::fill_n(distances, clouds, 0);
    for (const Knn& search : searches) {
      const cpu::Buffer<int> indices(element_count(search.outputs[0]));
      const cpu::Buffer<Scalar> squares(element_count(search.outputs[0]));
      Buffers found{{indices.data(), squares.data()}};
      if (!search.is_idle()) search.on_cpu(found);
      const ChamferSide side{rows_in_a_cloud(search), indices.data(), squares.data()};
      for (int cloud = 0; cloud < clouds; ++cloud)
        distances[cloud] += side.sum<Scalar>(cloud, 0, 1).template mean<Scalar>();
    }
  };
  outputs[0].dtype == DType::float64 ? add_means(buffers.output<double>(0))
                                     : add_means(buffers.output<float>(0));
}

Prepared ops::Chamfer::plan_as(std::optional<bool> with_trees) const {
  Prepared call = blank();
  const auto add_search = [&](const Knn& search) {
    const std::size_t rows = element_count(search.outputs[0]);
    const std::size_t indices = call.reserve(rows, sizeof(int));
    const std::size_t squares = call.reserve(rows, size_of(outputs[0].dtype));
    const auto found = [=](const Buffers& buffers) {
      return Buffers{{buffers.scratch(indices), buffers.scratch(squares)}};
    };
    if (!search.is_idle())
      search.add_launches(call, with_trees.value_or(needs_tree(search.problem)), found);
    return [=, rows = rows_in_a_cloud(search)](const Buffers& buffers) {
      return ChamferSide{rows, buffers.scratch<int>(indices), buffers.scratch(squares)};
    };
  };
  const std::array sides{add_search(searches[0]), add_search(searches[1])};
  call.launch({instantiate("nearest/chamfer.cuh", kernel_type(outputs[0].dtype), "ChamferParams",
                           {checking({"add_means", chamfer_threads})})},
              {static_cast<int>(element_count(outputs[0])), chamfer_threads},
              [=](const Buffers& buffers) {
                return ChamferParams{{sides[0](buffers), sides[1](buffers)}, buffers.output(0)};
              });
  return call;
}

std::size_t chamfer_workspace_size(const vicino::Clouds& points, const vicino::Clouds& queries) {
  return prepare(checked(points, queries)).workspace;
}

void chamfer(const vicino::Clouds& points, const vicino::Clouds& queries, const TensorView& out,
             const Execution& execution) {
  ops::Chamfer call = checked(points, queries);
  call.bind(0, out, "out");
  run(call, execution);
}

}  // namespace vicino
