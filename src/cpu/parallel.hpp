// Parallel loops on OpenMP's thread pool, which a caller can interrupt.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>

namespace vicino::cpu {

// OpenMP's setting, or 1 in a forked child, where the thread pool is gone and a loop would hang.
int max_threads();

// While one exists, it replaces that setting for this thread's calls. 0 leaves the setting.
class ThreadCount {
 public:
  explicit ThreadCount(int threads);
  ~ThreadCount();
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int outer_;
};

// How many threads to use for `items` of work, of which it takes `grain` to pay for one.
int threads_for(long long items, int grain);

// While one exists, long work that this thread does on the CPU calls `poll` here every 50 ms. If
// that throws, all threads stop, and the operator throws the same. Its outputs are then undefined.
class Interruptible {
 public:
  explicit Interruptible(void (*poll)());
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  // For check_interrupt.
  void (*poll)();
  Interruptible* outer;
  std::int64_t next_poll = 0;  // in milliseconds
  std::exception_ptr reason;
  std::atomic<bool> stopped = false;
};

// Throws if the call has been interrupted. It takes a few nanoseconds, and comes before each task.
// A task that can take more than some milliseconds must also call it as it goes.
void check_interrupt();

// Calls `task(number, thread)` for each number under `tasks`, and passes on the first exception.
// Each thread starts on its own run of numbers, and then steals from others. So neighbouring tasks,
// and the same task of the next pass, mostly find their data in one core's cache.
void parallel_for(int tasks, int threads, const std::function<void(int, int)>& task);

// Calls `visit(i)` for each i under `count`, in tasks of `step`.
template <class Index, class Visit>
void parallel_each(Index count, int step, Visit visit) {
  parallel_for(static_cast<int>((count + step - 1) / step), threads_for(count, step),
               [&](int task, int) {
                 const Index first = Index{task} * step;
                 const Index end = std::min(count, first + step);
                 const Visit copy = visit;  // which the visitor's stores cannot alias
                 for (Index i = first; i < end; ++i) copy(i);
               });
}

}  // namespace vicino::cpu
