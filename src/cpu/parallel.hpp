// Threads.
#pragma once

#include <functional>

namespace vicino::cpu {

// OpenMP's setting, or 1 in a forked child, where OpenMP's threads are gone and a team would hang.
int max_threads();

// How many threads to use for `items` of work, of which it takes `grain` to pay for one.
int threads_for(long long items, int grain);

// Calls `task(number, thread)` for each number under `tasks`, and passes on the first exception.
void parallel_for(int tasks, int threads, const std::function<void(int, int)>& task);

}  // namespace vicino::cpu
