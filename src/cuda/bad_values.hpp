// The host's side of checks/reporter.hpp: it turns each GPU's reports into errors.
#pragma once

#include "checks/reporter.hpp"
#include "cuda/gpu.hpp"

namespace vicino::cuda {

// A small number for an operator's name, which must last until exit. 0 stands for an unknown one.
int number_operation(const char* name);

// The GPU's context must be current.
kernels::Reporter reporter_for(const Gpu& gpu, int operation);

// Throws if a kernel has reported a bad value, and clears the report. Before that it waits for
// `stream`, so that the kernel's other threads cannot report the same value again.
void raise_bad_value(const Gpu& gpu, void* stream);

}  // namespace vicino::cuda
