#include "cpu/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "cpu/parallel.hpp"

namespace vicino::cpu {
namespace {

constexpr std::size_t least_kept = 128 << 10;
constexpr std::size_t most_kept = 64 << 20;
constexpr std::size_t huge_page = 2 << 20;
constexpr std::align_val_t alignment{64};  // so that no vector straddles two cache lines

// Callers only try its lock: in a forked child, a thread that no longer exists may hold it.
struct Spares {
  struct Spare {
    void* memory;
    std::size_t size;
  };

  Spares() { blocks.reserve(most_kept / least_kept + 1); }

  std::mutex mutex;
  std::vector<Spare> blocks;  // oldest first
  std::size_t bytes = 0;
};

// Never destroyed, since a static PointIndex may outlive it.
Spares& spares() {
  static Spares& instance = *new Spares;
  return instance;
}

}  // namespace

void prefer_huge_pages(void* start, std::size_t size) {
  if (std::align(huge_page, huge_page, start, size) == nullptr) return;
  madvise(start, size / huge_page * huge_page, MADV_HUGEPAGE);
}

void fill(void* memory, unsigned char byte, std::int64_t size) {
  // Only a long memset bypasses the cache, and so reads nothing from memory.
  const auto step = std::clamp<std::int64_t>(size / max_threads() + 1, 1 << 20, 64 << 20);
  parallel_each((size + step - 1) / step, 1, [=](std::int64_t i) {
    std::memset(static_cast<char*>(memory) + i * step, byte, std::min(step, size - i * step));
  });
}

Block take_block(std::size_t size) {
  Spares& kept = spares();
  if (const std::unique_lock lock(kept.mutex, std::try_to_lock); lock) {
    const auto found = std::ranges::find_if(kept.blocks, [&](const Spares::Spare& spare) {
      return size <= spare.size && spare.size <= size + size / 2;
    });
    if (found != kept.blocks.end()) {
      Block block(found->memory, {found->size});
      kept.bytes -= found->size;
      kept.blocks.erase(found);
      return block;
    }
  }
  Block block(::operator new(size, alignment), {size});
  prefer_huge_pages(block.get(), size);
  return block;
}

void ReturnBlock::operator()(void* memory) const noexcept {
  Spares& kept = spares();
  const std::unique_lock lock(kept.mutex, std::try_to_lock);
  if (!lock || size < least_kept || size > most_kept) return ::operator delete(memory, alignment);
  kept.blocks.push_back({memory, size});
  for (kept.bytes += size; kept.bytes > most_kept; kept.blocks.erase(kept.blocks.begin())) {
    kept.bytes -= kept.blocks.front().size;
    ::operator delete(kept.blocks.front().memory, alignment);
  }
}

}  // namespace vicino::cpu
