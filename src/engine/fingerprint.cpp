// NH, from "UMAC: Fast and Secure Message Authentication" (Black et al., 1999), on each block. Its
// products of 32-bit words vectorize on every CPU. The blocks' sums are mixed with their places.
#include "engine/fingerprint.hpp"

#include <array>
#include <cstring>
#include <random>

#include "cpu/parallel.hpp"

namespace vicino::engine {
namespace {

constexpr std::size_t block_bytes = 2048;
constexpr std::size_t task_bytes = 256 * block_bytes;
using Words = std::array<std::uint32_t, block_bytes / 4>;

// SplitMix64's finalizer, which is one to one.
std::uint64_t mixed(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

std::uint64_t hash_block(const char* block) {
  static const Words keys = [] {
    Words words;
    std::ranges::generate(words, std::mt19937(std::random_device()()));
    return words;
  }();
  const auto keyed = [&](std::size_t i) {
    std::uint32_t word = 0;
    std::memcpy(&word, block + 4 * i, 4);
    return word + keys[i];
  };
  constexpr std::size_t half = block_bytes / 8;
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < half; ++i) sum += std::uint64_t{keyed(i)} * keyed(half + i);
  return sum;
}

}  // namespace

std::uint64_t fingerprint(const void* data, std::size_t bytes) {
  const char* start = static_cast<const char*>(data);
  const std::size_t whole = bytes / block_bytes * block_bytes;
  std::array<char, block_bytes> tail{};
  std::copy(start + whole, start + bytes, tail.begin());
  std::atomic<std::uint64_t> total = mixed(hash_block(tail.data()) + whole);
  const auto tasks = static_cast<int>((whole + task_bytes - 1) / task_bytes);
  cpu::parallel_each(tasks, 1, [&](std::size_t task) {
    std::uint64_t sum = 0;
    const std::size_t end = std::min(whole, (task + 1) * task_bytes);
    for (std::size_t at = task * task_bytes; at < end; at += block_bytes) {
      // A block's two halves are read side by side, which the hardware's prefetcher does not
      // follow.
      for (std::size_t line = at + block_bytes; line < std::min(end, at + 2 * block_bytes);
           line += 64)
        __builtin_prefetch(start + line);
      sum += mixed(hash_block(start + at) + at);
    }
    total += sum;
  });
  return total;
}

}  // namespace vicino::engine
