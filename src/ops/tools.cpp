#include "vicino/detail/tools.hpp"

#include <utility>

#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "cuda/card.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"
#include "cuda/find_nvrtc.hpp"
#include "ops/point_index.hpp"

namespace vicino::detail {

std::vector<Card> cards() {
  std::vector<Card> found;
  for (int ordinal = 0; ordinal < cuda::card_count(); ++ordinal) {
    const cuda::Card& card = cuda::card(Device::cuda(ordinal));
    found.push_back({card.name, card.arch, card.code_path, card.multiprocessors, card.memory});
  }
  return found;
}

std::string nvrtc_description() {
  const cuda::CompilerInfo& compiler = cuda::compiler_info();
  return concat(cuda::version_text(compiler.version), ", ", compiler.file.string());
}

std::string cpu_vector_level() { return cpu::supported_loops().front()->name; }

int cpu_threads() { return cpu::max_threads(); }

std::string cache_folder() { return cuda::cache_folder(); }

void set_package_folders(std::vector<std::filesystem::path> folders) {
  cuda::set_package_folders(std::move(folders));
}

int check_width(std::int64_t size, Width which) {
  if (which == Width::k) return ops::check_size(size, "k", 1, ops::max_k);
  if (which == Width::count) return ops::check_size(size, "count", 0, ops::max_rows);
  return ops::check_size(size, "max_neighbors", 1, ops::max_rows);
}

Clouds snapshot_of(const PointIndex& index) {
  const auto& [clouds, xyz] = index.data().points;
  const kernels::Batch& batch = clouds.batch;
  if (batch.table == nullptr) return xyz;
  const TensorView table(batch.table, DType::int32, {batch.table_size()}, xyz.device);
  return batch.packed ? Clouds::packed(xyz, table) : Clouds::padded(xyz, table);
}

void check_batch(const Clouds& clouds, Role role) {
  constexpr std::array names{ops::point_names, ops::query_names, ops::feature_names,
                             ops::index_names};
  const ops::CloudNames& named = names.at(static_cast<std::size_t>(role));
  if (role != Role::indices) {
    ops::check_batch(clouds, named);
    return;
  }
  // The axis of K may be missing.
  TensorView rows = clouds.xyz();
  if (rows.rank == (clouds.offsets() ? 1 : 2)) rows.shape[rows.rank++] = 1;
  ops::check_batch(ops::in_batch_of(clouds, rows), named);
}

}  // namespace vicino::detail
