// The schedule is as unfair as CUDA allows, so that a missing barrier changes the result. A lane
// runs until it must wait, then another lane of its warp does, and only when the whole warp waits
// does another warp run. Blocks start in the order of their numbers, and take turns likewise.
// Every choice is drawn from VICINO_DRIVER_SEED.
#include "scheduler.hpp"

#include <alloca.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <utility>

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace vicino::driver {
namespace {

namespace context = boost::context;

constexpr Size stack_bytes = 256 << 10;
// After so many turns of blocks in which no thread signals or exits, the grid counts as stuck.
constexpr int most_idle_turns = 20'000;

struct Warp;

struct AsyncCopy {
  void* to;
  std::array<char, 16> bytes;
  int group;
};

struct Thread {
  context::fiber fiber;
  Warp* warp = nullptr;
  unsigned index = 0;
  int votes = 0;  // at its last barrier
  int committed_groups = 0;
  std::vector<AsyncCopy> copies;

  unsigned bit() const { return 1U << index % 32; }
};

// The masks have a bit for each lane. One that is live and in no other mask waits at a barrier.
struct Warp {
  unsigned live = 0;
  unsigned ready = 0;
  unsigned paused = 0;  // until its block's next turn
  unsigned converged = 0;
  void (*instruction)(const WarpOperands&) = nullptr;
  WarpOperands operands{};
  std::array<Thread*, 32> lanes{};
};

struct Barrier {
  std::vector<Thread*> waiting;
  int threads = 0;
  int votes = 0;
};

// All blocks see a variable at the same address, so each saves it when its turn ends.
struct SharedVariable {
  void* address;
  Size size;
  std::vector<char> saved;
};

struct Block {
  uint3 index;
  int live = 0;
  std::vector<Warp> warps;  // none until its first turn
  std::array<Barrier, 16> barriers;
  std::vector<SharedVariable> shared;
  Size static_bytes = 0;
};

const char* seed() noexcept {
  const char* text = std::getenv("VICINO_DRIVER_SEED");
  return text != nullptr ? text : "";
}

std::minstd_rand seeded_generator() noexcept {
  return std::minstd_rand(std::hash<std::string_view>{}(seed()));
}

std::minstd_rand generator = seeded_generator();

const Launch* launch = nullptr;
Block* block = nullptr;
Thread host;  // the caller of `run`
Thread* current = &host;
Thread* previous = nullptr;
int idle_turns = 0;

// Threads are reused, and never deleted: that would unwind their fibers' stacks.
std::vector<Thread*> spare_threads;
std::vector<void*> arguments;

void switch_to(Thread& next) {
  if (&next == current) return;
  previous = std::exchange(current, &next);
  threadIdx.x = next.index;
  context::fiber suspended = std::move(next.fiber).resume();
  previous->fiber = std::move(suspended);
}

int any_bit_of(unsigned mask) {
  const int start = static_cast<int>(generator() % 32);
  return (std::countr_zero(std::rotr(mask, start)) + start) % 32;
}

void run_a_lane_of(Warp& warp) {
  Thread& lane = *warp.lanes[any_bit_of(warp.ready)];
  warp.ready &= ~lane.bit();
  switch_to(lane);
}

// Returns once this thread is ready again, and is chosen.
void suspend() { current->warp->ready != 0 ? run_a_lane_of(*current->warp) : switch_to(host); }

void pause() {
  current->warp->paused |= current->bit();
  suspend();
}

void release_if_complete(Warp& warp) {
  if (warp.converged != warp.live || warp.live == 0) return;
  warp.instruction(warp.operands);
  warp.ready = std::exchange(warp.converged, 0);
}

void release_if_complete(Barrier& barrier) {
  if (std::ssize(barrier.waiting) != (barrier.threads > 0 ? barrier.threads : block->live)) return;
  for (Thread* thread : barrier.waiting) {
    thread->votes = barrier.votes;
    thread->warp->ready |= thread->bit();
  }
  barrier.waiting.clear();
  barrier.votes = 0;
}

void run_kernel_and_exit() {
  launch->entry->call(arguments.data());
  Warp& warp = *current->warp;
  warp.live &= ~current->bit();
  warp.operands[current->index % 32] = nullptr;
  --block->live;
  idle_turns = 0;
  release_if_complete(warp);
  release_if_complete(block->barriers[0]);
  current->copies.clear();
  spare_threads.push_back(current);
  suspend();
}

Thread* take_thread() {
  if (!spare_threads.empty()) {
    Thread* thread = spare_threads.back();
    spare_threads.pop_back();
    return thread;
  }
  const auto body = [](context::fiber&& suspended) -> context::fiber {
    previous->fiber = std::move(suspended);
    // Stacks start at different offsets, or a warp's 32 would share a few sets of the L1 cache.
    *static_cast<volatile char*>(alloca(1 + current->index % 32 * 128)) = 0;
    while (true) run_kernel_and_exit();
  };
  auto* thread = new Thread;
  thread->fiber = {std::allocator_arg, context::protected_fixedsize_stack(stack_bytes), body};
  return thread;
}

void add_shared(void* address, Size size) {
  fill_with_garbage(address, size);
  block->shared.push_back({address, size, {}});
  Size total = 0;
  for (const SharedVariable& variable : block->shared) total += variable.size;
  if (total > launch->shared_limit) fail("the block uses more shared memory than this GPU has");
}

void start_block() {
  block->live = static_cast<int>(launch->threads);
  block->warps.resize((launch->threads + 31) / 32);
  for (unsigned index = 0; index < launch->threads; ++index) {
    Warp& warp = block->warps[index / 32];
    Thread* thread = warp.lanes[index % 32] = take_thread();
    thread->warp = &warp;
    thread->index = index;
    warp.ready = warp.live |= thread->bit();
  }
  add_shared(launch->entry->dynamic_shared, launch->dynamic_bytes);
}

// Runs the block until each of its threads has exited, paused, or waits for one that has paused.
void take_turn() {
  blockIdx = block->index;
  for (const auto& [address, size, saved] : block->shared) std::memcpy(address, saved.data(), size);
  if (block->warps.empty()) start_block();
  while (true) {
    unsigned ready = 0;
    for (Size i = 0; i < block->warps.size(); ++i) ready |= (block->warps[i].ready != 0) << i;
    if (ready == 0) break;
    run_a_lane_of(block->warps[any_bit_of(ready)]);
  }
  if (block->live == 0) return;

  unsigned paused = 0;
  for (Warp& warp : block->warps) paused |= warp.ready = std::exchange(warp.paused, 0);
  if (paused == 0) fail("deadlock: threads wait at different barriers or warp instructions");
  if (++idle_turns > most_idle_turns) fail("deadlock: the running blocks only wait for a signal");
  for (auto& [address, size, saved] : block->shared) {
    saved.resize(size);
    std::memcpy(saved.data(), address, size);
  }
}

}  // namespace

void run(const Launch& next) {
  launch = &next;
  gridDim = next.blocks;
  blockDim = {next.threads, 1, 1};
  std::vector copies = next.arguments;
  arguments.clear();
  for (auto& argument : copies) arguments.push_back(argument.data());
  __asan_poison_memory_region(next.entry->dynamic_shared, shared_capacity);
  __asan_unpoison_memory_region(next.entry->dynamic_shared, next.dynamic_bytes);

  const Size blocks = Size{gridDim.x} * gridDim.y * gridDim.z;
  std::vector<std::unique_ptr<Block>> resident;
  for (Size started = 0; started < blocks || !resident.empty();) {
    for (; started < blocks && resident.size() < next.resident_blocks; ++started) {
      resident.emplace_back(new Block)->index = {
          static_cast<unsigned>(started % gridDim.x),
          static_cast<unsigned>(started / gridDim.x % gridDim.y),
          static_cast<unsigned>(started / gridDim.x / gridDim.y)};
    }
    const auto chosen = resident.begin() + static_cast<long>(generator() % resident.size());
    block = chosen->get();
    take_turn();
    if (block->live == 0) resident.erase(chosen);
  }
}

void fill_with_garbage(void* memory, Size size) {
  const unsigned short half = generator() % 2 == 0 ? 0x7fff : 0xfffe;
  for (Size at = 0; at + 1 < size; at += 2) std::memcpy(static_cast<char*>(memory) + at, &half, 2);
  if (size % 2 == 1) static_cast<char*>(memory)[size - 1] = static_cast<char>(half);
}

void converge(void* operands, void (*execute)(const WarpOperands&)) {
  Warp& warp = *current->warp;
  if (warp.converged != 0 && warp.instruction != execute) {
    fail("the lanes of a warp are at different warp instructions");
  }
  warp.instruction = execute;
  warp.operands[current->index % 32] = operands;
  warp.converged |= current->bit();
  release_if_complete(warp);
  suspend();
}

void fail(const char* message) {
  std::fprintf(stderr, "%s, block (%u, %u, %u), VICINO_DRIVER_SEED=%s: %s\n", launch->name.c_str(),
               blockIdx.x, blockIdx.y, blockIdx.z, seed(), message);
  if (current != &host) {
    std::fprintf(stderr, "in thread %u, at\n", threadIdx.x);
    __sanitizer_print_stack_trace();
  }
  std::abort();
}

void declare_shared(void* variable, Size size) {
  if (std::ranges::count(block->shared, variable, &SharedVariable::address) > 0) return;
  __asan_poison_memory_region(static_cast<char*>(variable) - guard_bytes, guard_bytes);
  __asan_poison_memory_region(static_cast<char*>(variable) + size, guard_bytes);
  add_shared(variable, size);
  block->static_bytes += size;
  if (block->static_bytes > 48 << 10)
    fail("the block has more than 48 KiB of static shared memory");
}

int barrier(int number, int threads, bool vote) {
  Barrier& barrier = block->barriers.at(number);
  barrier.threads = threads;
  barrier.votes += vote ? 1 : 0;
  barrier.waiting.push_back(current);
  release_if_complete(barrier);
  suspend();
  return current->votes;
}

// Now and then other threads come between a thread's read and its atomic.
void before_signal() {
  idle_turns = 0;
  if (generator() % 8 == 0) pause();
}

// A loop that keeps polling is sure to pause.
void before_poll() {
  if (generator() % 4 == 0) pause();
}

void start_copy(void* to, const void* bytes) {
  AsyncCopy& copy = current->copies.emplace_back(AsyncCopy{to, {}, current->committed_groups});
  std::memcpy(copy.bytes.data(), bytes, copy.bytes.size());
  fill_with_garbage(to, copy.bytes.size());
}

void commit_copies() { ++current->committed_groups; }

void wait_for_copies(int groups_left) {
  std::erase_if(current->copies, [&](const AsyncCopy& copy) {
    const bool due = copy.group < current->committed_groups - groups_left;
    if (due) std::memcpy(copy.to, copy.bytes.data(), copy.bytes.size());
    return due;
  });
}

}  // namespace vicino::driver
