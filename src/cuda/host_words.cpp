#include "cuda/host_words.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <map>
#include <mutex>

#include "cuda/stream.hpp"
#include "types.hpp"

namespace vicino::cuda {
namespace {

struct Spares {
  std::mutex mutex;
  std::multimap<std::pair<int, std::size_t>, MappedPages> pages;  // by GPU and size
};

Spares& spares() {
  static auto& all = *new Spares;  // other threads may still call at exit
  return all;
}

MappedPages take_pages(const Gpu& gpu, std::size_t bytes) {
  const std::lock_guard lock(spares().mutex);
  const auto found = spares().pages.lower_bound({gpu.ordinal, bytes});
  if (found == spares().pages.end() || found->first.first != gpu.ordinal) return {gpu, bytes};
  return spares().pages.extract(found).mapped();
}

}  // namespace

MappedPages::MappedPages(const Gpu& gpu, std::size_t least_bytes)
    : bytes(kernels::round_up<std::size_t>(least_bytes, sysconf(_SC_PAGESIZE))),
      on_host(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (on_host == MAP_FAILED) throw std::bad_alloc();
  const char* action = "mapping host memory for the GPU";
  const ContextScope scope(gpu);
  const OutsideCapture outside_capture;
  check(driver().cuMemHostRegister(on_host, bytes,
                                   CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE),
        action);
  CUdeviceptr address = 0;
  check(driver().cuMemHostGetDevicePointer(&address, on_host, 0), action);
  on_gpu = std::bit_cast<void*>(address);
}

HostWords::HostWords(const Gpu& gpu, std::size_t count)
    : gpu_(gpu), pages_(take_pages(gpu, count * sizeof(int))) {}

HostWords::~HostWords() {
  const std::lock_guard lock(spares().mutex);
  spares().pages.emplace(std::pair(gpu_.ordinal, pages_.bytes), pages_);
}

void HostWords::clear(int word) const {
  std::atomic_ref(static_cast<int*>(pages_.on_host)[word]).store(-1);
}

// It spins, as the driver's own waits do. A kernel that fails never writes, so after a while it
// lets the driver wait for the whole stream, which reports that.
int HostWords::wait_for(int word, void* stream) const {
  using Clock = std::chrono::steady_clock;
  const std::atomic_ref number(static_cast<int*>(pages_.on_host)[word]);
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(20);
  while (Clock::now() < end) {
    if (number.load() >= 0) return number.load();
  }
  const OutsideCapture outside_capture;
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "waiting for the GPU");
  if (number.load() < 0) fail_runtime("a kernel did not report its number of rows");
  return number.load();
}

}  // namespace vicino::cuda
