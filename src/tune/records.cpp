#include "tune/records.hpp"

#include <iomanip>
#include <sstream>

#include "cuda/bundle.hpp"
#include "cuda/compiler.hpp"
#include "cuda/disk_cache.hpp"

namespace vicino::tune {

static cuda::Shelf shelf() { return {cuda::cache_folder(), "tuning", 1}; }

// With a bundle there may be no NVRTC. Records then belong to the one that made the bundle.
std::string machine_of(const cuda::Gpu& gpu) {
  const cuda::Bundle* bundle = cuda::current_bundle();
  return concat(gpu.name, ", ", gpu.multiprocessors, " multiprocessors, sm_", gpu.code_path, '\n',
                bundle != nullptr ? bundle->toolchain : cuda::toolchain());
}

std::optional<Record> read_record(const std::string& key) {
  std::istringstream fields(shelf().read(key).value_or(""));
  Record record{};
  auto& [m, n, k, stages, threads] = record.tile;
  if (fields >> record.method >> m >> n >> k >> stages >> threads) return record;
  return std::nullopt;
}

bool write_record(const std::string& key, const Record& record, double microseconds) {
  const auto& [m, n, k, stages, threads] = record.tile;
  return shelf().write(key, concat('\n', record.method, ' ', m, ' ', n, ' ', k, ' ', stages, ' ',
                                   threads, '\n', std::setprecision(4), microseconds, " us\n"));
}

}  // namespace vicino::tune
