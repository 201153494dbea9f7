#include "cpu/parallel.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <sstream>
#include <string>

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

}  // namespace

int max_threads() { return forked ? 1 : omp_get_max_threads(); }

int threads_for(long long items, int grain) {
  return static_cast<int>(std::clamp<long long>(items / grain, 1, max_threads()));
}

void parallel_for(int tasks, int threads, const std::function<void(int, int)>& task) {
  if (threads == 1) {
    for (int number = 0; number < tasks; ++number) task(number, 0);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (int number = 0; number < tasks; ++number) {
    try {
      task(number, omp_get_thread_num());
    } catch (...) {
#pragma omp critical(vicino_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace vicino::cpu
