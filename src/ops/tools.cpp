#include "vicino/detail/tools.hpp"

#include <utility>

#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "cuda/card.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"
#include "cuda/find_nvrtc.hpp"
#include "ops/clouds.hpp"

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

void synchronize(Device device) {
  const cuda::ContextScope scope(cuda::card(device));
  cuda::check(cuda::driver().cuStreamSynchronize(nullptr), "waiting for the card");
}

void check_batch(const Clouds& clouds, Role role) {
  ops::check_batch(clouds, role == Role::points ? ops::point_names : ops::query_names);
}

}  // namespace vicino::detail
