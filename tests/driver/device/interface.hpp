// What a compiled kernel and the driver know of each other. Like all headers in this folder, it
// includes no standard header, which keeps a kernel's compile short.
#pragma once

#pragma GCC visibility push(default)

struct uint3 {
  unsigned x, y, z;
};

// The scheduler sets them whenever another thread takes its turn.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace vicino::driver {

using Size = decltype(sizeof(0));

inline constexpr Size shared_capacity = 256 << 10;  // more than any GPU has
inline constexpr Size guard_bytes = 256;

// A module exports one for each kernel NAME, as NAME_entry.
struct Entry {
  void (*call)(void* const* arguments);
  const Size* argument_sizes;  // ends with 0
  char* dynamic_shared;        // `shared_capacity` bytes
};

// In scheduler.cpp.

// Prints the message with the running thread's position and stack, and ends the process.
[[noreturn]] void fail(const char* message);

// The block's first call for a variable fills it with garbage. It has `guard_bytes` on each side.
void declare_shared(void* variable, Size size);

// Waits for `threads` threads, or with 0 for all that have not exited. Returns the true votes.
int barrier(int number, int threads, bool vote);

// Call these before a write that another thread may wait for, and before each read of such a wait.
void before_signal();
void before_poll();

// cp.async. The 16 bytes at `to` hold garbage until the wait.
void start_copy(void* to, const void* bytes);
void commit_copies();
void wait_for_copies(int groups_left);

// In instructions.cpp. All lanes of a warp that have not exited must make the same call.

enum class Reduction { add, bit_or, min, max };
enum class MmaType { f16, bf16, tf32, s8 };

void sync_warp();
unsigned long long shuffle(unsigned long long value, int source_lane);
unsigned match(int value);
int reduce(Reduction reduction, int value);

// ldmatrix.x4. `words` holds the row that this lane addressed, and then the lane's fragments.
void distribute_matrices(unsigned (&words)[4], bool transposed);

// One lane's registers, in the layout that kernels/ptx/mma.cuh draws.
struct MmaRegisters {
  unsigned a[4], b[2], accumulators[4];
};
void mma(MmaType type, MmaRegisters& registers);

// These involve no other lane.
float from_f16(unsigned short bits);
unsigned short to_f16(float value);
unsigned short to_bf16(float value);

}  // namespace vicino::driver

#pragma GCC visibility pop
