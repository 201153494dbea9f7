// The process's OpenMP runtime, found at first use. Sharing torch's threads, instead of linking a
// second runtime, keeps two thread pools from spinning on the same cores.
#pragma once

namespace vicino::cpu {

struct OpenMp {
  // What `#pragma omp parallel` compiles to. The calling thread is number 0.
  void (*parallel)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*max_threads)();
};

// Throws, saying what to install, if there is none.
const OpenMp& openmp();

}  // namespace vicino::cpu
