// All of a map's kernels. Both of its calls share one module, and so one compile.
#pragma once

#include "sparse/candidates.cuh"
#include "sparse/schedule.cuh"
