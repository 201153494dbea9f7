#include "vicino/detail/tools.hpp"

#include <algorithm>
#include <utility>

#include "base/packages.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "cuda/bundle.hpp"
#include "cuda/card.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"
#include "cuda/launch.hpp"
#include "ops/point_index.hpp"
#include "plan/limits.hpp"

namespace vicino::detail {

std::vector<Card> cards() {
  std::vector<Card> found;
  for (int ordinal = 0; ordinal < cuda::card_count(); ++ordinal) {
    const cuda::Card& card = cuda::card(Device::cuda(ordinal));
    found.push_back({card.name, card.arch, card.code_path, card.multiprocessors, card.memory});
  }
  return found;
}

bool has_driver() { return cuda::has_driver(); }

void check_card(int ordinal) { cuda::check_usable(cuda::card(Device::cuda(ordinal))); }

std::string nvrtc_description() {
  const cuda::CompilerInfo& compiler = cuda::compiler_info();
  return concat(cuda::version_text(compiler.version), ", ", compiler.file.string());
}

std::string bundle_description() {
  const cuda::Bundle* bundle = cuda::current_bundle();
  if (bundle == nullptr) return "";
  const std::string mismatch =
      bundle->mismatch({bundle->arch, bundle->arch}, bundle->nvrtc_version);
  return concat(bundle->cubins.size(), " kernels for sm_", bundle->arch, ", from NVRTC ",
                cuda::version_text(bundle->nvrtc_version), mismatch.empty() ? "" : "; ", mismatch);
}

std::string make_bundle(const std::vector<std::string>& sources, int arch,
                        const std::function<void(int, int)>& progress) {
  plan::limits_of(arch);
  cuda::check_nvrtc_knows(arch);
  cuda::Bundle bundle{arch, cuda::compiler_info().version, cuda::toolchain(), {}};
  for (const std::string& source : sources) bundle.cubins[source];
  const auto count = static_cast<int>(bundle.cubins.size());
  cpu::parallel_for(count, cpu::threads_for(count, 1), [&](int i, int thread) {
    if (thread == 0) progress(i, count);
    auto& [source, cubin] = *std::next(bundle.cubins.begin(), i);
    cubin = cuda::cached_compile({source, {}}, {arch, false});
  });
  return bundle.bytes();
}

std::string cpu_vector_level() { return cpu::supported_loops().front()->name; }

int cpu_threads() { return cpu::max_threads(); }

std::string cache_folder() { return cuda::cache_folder(); }

void set_package_folders(std::vector<std::filesystem::path> folders) {
  vicino::set_package_folders(std::move(folders));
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
