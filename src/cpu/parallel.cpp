#include "cpu/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <fstream>
#include <mutex>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "cpu/openmp.hpp"

namespace vicino::cpu {
namespace {

// A child may load this library after the fork, when another one has already used OpenMP in the
// parent. Linux marks such a process in its flags, the seventh field after its name.
bool forked_before_load() {
  constexpr unsigned forked_without_exec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & forked_without_exec) != 0;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only if a few bytes cannot be had
bool forked = [] {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return forked_before_load();
}();

// The call that this thread works for.
struct Caller {
  Interruptible* call = nullptr;
  bool is_this_thread = false;
};

thread_local Caller caller;
thread_local int chosen_threads = 0;

std::int64_t milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// The tasks that one thread starts with.
struct alignas(64) Share {
  std::atomic<int> next;
  int end;
};

// One call of parallel_for, as OpenMP's thread pool runs it. Threads steal from other shares.
struct ParallelLoop {
  std::vector<Share> shares;
  const std::function<void(int, int)>& task;
  Interruptible* call;
  std::atomic<int> helpers = 0;  // at work, beside thread 0
  std::mutex mutex{};
  std::condition_variable helper_left{};
  std::exception_ptr failure{};

  void work() noexcept {
    const int thread = openmp().thread_number();
    if (thread > 0) {
      caller = {call, false};
      ++helpers;
    }
    try {
      for (std::size_t turn = 0; turn < shares.size(); ++turn) {
        Share& share = shares[(thread + turn) % shares.size()];
        while (share.next < share.end) {
          const int number = share.next++;
          if (number >= share.end) break;
          check_interrupt();
          task(number, thread);
        }
      }
      if (thread == 0 && call != nullptr) poll_until_alone();
    } catch (...) {
      for (Share& share : shares) share.next = share.end;
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
    if (thread == 0) return;
    caller = {};
    const std::lock_guard lock(mutex);
    --helpers;
    helper_left.notify_one();
  }

  // No thread would poll for Ctrl-C in OpenMP's barrier. Spin first, since most waits are short.
  void poll_until_alone() {
    using namespace std::chrono;
    for (const auto end = steady_clock::now() + 200us; steady_clock::now() < end;) {
      if (helpers == 0) return;
    }
    while (helpers > 0) {
      check_interrupt();
      std::unique_lock lock(mutex);
      helper_left.wait_for(lock, 20ms, [&] { return helpers == 0; });
    }
  }
};

}  // namespace

void check_interrupt() {
  const auto [call, is_this_thread] = caller;
  if (call == nullptr) return;
  if (call->stopped) std::rethrow_exception(call->reason);
  if (!is_this_thread) return;
  const std::int64_t now = milliseconds();
  if (now < call->next_poll) return;
  if (std::exchange(call->next_poll, now + 50) == 0) return;
  try {
    call->poll();
  } catch (...) {
    call->reason = std::current_exception();
    call->stopped = true;
    throw;
  }
}

int max_threads() {
  if (forked) return 1;
  return chosen_threads > 0 ? chosen_threads : openmp().max_threads();
}

ThreadCount::ThreadCount(int threads) : outer_(std::exchange(chosen_threads, threads)) {}
ThreadCount::~ThreadCount() { chosen_threads = outer_; }

int threads_for(long long items, int grain) {
  return static_cast<int>(std::clamp<long long>(items / grain, 1, max_threads()));
}

void parallel_for(int tasks, int threads, const std::function<void(int, int)>& task) {
  if (threads == 1) {
    for (int number = 0; number < tasks; ++number) {
      check_interrupt();
      task(number, 0);
    }
    return;
  }
  ParallelLoop loop{std::vector<Share>(threads), task, caller.call};
  for (int i = 0; i < threads; ++i) {
    loop.shares[i].next = static_cast<int>(1LL * tasks * i / threads);
    loop.shares[i].end = static_cast<int>(1LL * tasks * (i + 1) / threads);
  }
  openmp().parallel([](void* state) { static_cast<ParallelLoop*>(state)->work(); }, &loop, threads,
                    0);
  if (loop.failure) std::rethrow_exception(loop.failure);
}

Interruptible::Interruptible(void (*poll)())
    : poll(poll), outer(std::exchange(caller, {this, true}).call) {}

Interruptible::~Interruptible() { caller = {outer, true}; }

}  // namespace vicino::cpu
