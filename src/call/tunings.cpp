#include "call/tunings.hpp"

#include <algorithm>
#include <deque>
#include <iomanip>
#include <sstream>

#include "cuda/bundle.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"

namespace vicino {

static cuda::Shelf shelf() { return {cuda::cache_folder(), "tuning", 1}; }

const Tunings& Tunings::of(const cuda::Gpu& gpu) {
  static std::mutex mutex;
  static auto& all = *new std::deque<Tunings>;  // other threads may still call at exit
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find(all, &gpu, [](const Tunings& one) { return &one.gpu_; });
  return found != all.end() ? *found : all.emplace_back(gpu);
}

// With a bundle there may be no NVRTC. Records then belong to the one that made the bundle.
std::string Tunings::machine() const {
  const cuda::Bundle* bundle = cuda::current_bundle();
  return concat(gpu_.name, ", ", gpu_.multiprocessors, " multiprocessors, sm_", gpu_.code_path,
                '\n', bundle != nullptr ? bundle->toolchain : cuda::toolchain());
}

std::optional<TuningRecord> read_record(const std::string& key) {
  std::istringstream fields(shelf().read(key).value_or(""));
  TuningRecord record{};
  auto& [m, n, k, stages, threads] = record.tile;
  if (fields >> record.method >> m >> n >> k >> stages >> threads) return record;
  return std::nullopt;
}

bool write_record(const std::string& key, const TuningRecord& record, double microseconds) {
  const auto& [m, n, k, stages, threads] = record.tile;
  return shelf().write(key, concat('\n', record.method, ' ', m, ' ', n, ' ', k, ' ', stages, ' ',
                                   threads, '\n', std::setprecision(4), microseconds, " us\n"));
}

}  // namespace vicino
