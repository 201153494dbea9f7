#include <utility>

#include "cpu/parallel.hpp"
#include "ops/cluster/cluster.hpp"
#include "voxels/sites.hpp"

namespace vicino {

using namespace kernels;

ops::FloodLists::FloodLists(const Args<TensorView>& args) : min_size(args.min_size) {
  const TensorView& spans = args.spans;
  if (spans.device.is_cuda()) fail_value("spans is on ", spans.device, "; it must be on the CPU");
  check_tensor(spans, "spans", device, "spans");
  check_integers(spans, "spans");
  if (spans.rank != 2 || spans.shape[1] != 2)
    fail_value("spans has shape ", shape_of(spans), "; it must be (N, 2): start and length");
  rows = check_size(spans.shape[0], "the number of rows", 0, max_rows);
  labels = check_labels(args.labels, "labels", spans, "spans");
  listed = args.neighbours.shape[0];
  neighbours = check_labels(args.neighbours, "neighbours",
                            layout(spans, 0, {listed, 1}, spans.dtype), "spans");
  starts = lengths = {spans.data, spans.strides[0], spans.dtype == DType::int64};
  lengths.data = static_cast<const char*>(spans.data) + spans.strides[1] * size_of(spans.dtype);
  outputs = layouts(args);
}

void ops::FloodLists::on_cpu(Buffers& buffers) const {
  struct Member {
    int cluster, row;
  };
  auto* members = buffers.output<Member>(0);  // also the queue
  std::vector<char> visited(rows);
  int end = 0;
  for (int seed = 0, cluster = 0; seed < rows; ++seed) {
    if (std::exchange(visited[seed], 1) != 0) continue;
    const int first = end;
    members[end++] = {cluster, seed};
    for (int next = first; next < end; ++next) {
      if (next % 1024 == 0) cpu::check_interrupt();
      const int row = members[next].row;
      const i64 start = starts[row];
      const i64 length = lengths[row];
      if (start < 0 || length < 0 || length > listed - start) {
        fail_value("spans[", row, "] is (", start, ", ", length, "), but neighbours has ", listed,
                   " entries; each list must lie within it");
      }
      for (i64 entry = start; entry < start + length; ++entry) {
        const i64 other = neighbours[entry];
        if (other < 0 || other >= rows)
          fail_value("neighbours holds ", other, "; each must be one of the ", rows, " rows");
        if (visited[other] != 0 || labels[other] != labels[seed]) continue;
        visited[other] = 1;
        members[end++] = {cluster, static_cast<int>(other)};
      }
    }
    end - first >= min_size ? ++cluster : end = first;
  }
  std::fill(members + end, members + rows, Member{-1, -1});
}

}  // namespace vicino
