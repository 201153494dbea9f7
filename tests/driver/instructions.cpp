// Warp instructions and conversions. They are here, and not in the kernels' headers, so that they
// are compiled once, optimised and without the sanitizers.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ptx/convert.hpp"
#include "scheduler.hpp"

namespace vicino::driver {
namespace {

using namespace kernels;

// Calls `visit(lane, its operands)` for each lane that has not exited.
template <class T>
void for_each_lane(const WarpOperands& warp, auto visit) {
  for (int lane = 0; lane < 32; ++lane) {
    if (warp[lane] != nullptr) visit(lane, *static_cast<T*>(warp[lane]));
  }
}

void require_whole(const WarpOperands& warp) {
  if (std::ranges::count(warp, nullptr) > 0) fail("mma and ldmatrix need all 32 lanes");
}

template <int (*combine)(int, int)>
void reduce_with(const WarpOperands& warp) {
  bool first = true;
  int total = 0;
  for_each_lane<int>(warp, [&](int, int value) {
    total = first ? value : combine(total, value);
    first = false;
  });
  for_each_lane<int>(warp, [&](int, int& value) { value = total; });
}

int add(int a, int b) { return static_cast<int>(static_cast<u32>(a) + b); }
int bit_or(int a, int b) { return a | b; }
int minimum(int a, int b) { return std::min(a, b); }
int maximum(int a, int b) { return std::max(a, b); }

template <bool transposed>
void distribute(const WarpOperands& warp) {
  require_whole(warp);
  u16 matrices[4][8][8];
  for_each_lane<u32[4]>(warp, [&](int lane, const u32(&row)[4]) {
    std::memcpy(matrices[lane / 8][lane % 8], row, sizeof(row));
  });
  for_each_lane<u32[4]>(warp, [&](int lane, u32(&words)[4]) {
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int row, int column) -> u32 {
        return transposed ? matrices[i][column][row] : matrices[i][row][column];
      };
      words[i] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}

// Four TF32 terms, as an A100 adds them: all are cut to the largest one's 25 bits, and the sum is
// rounded towards zero (Fasi and others, "Numerical behavior of NVIDIA tensor cores", 2021).
float add_as_tensor_cores(float sum, const std::array<double, 4>& products) {
  double largest = std::abs(sum);
  double exact = sum;
  for (const double product : products) {
    largest = std::max(largest, std::abs(product));
    exact += product;
  }
  if (!std::isfinite(exact) || largest == 0) return static_cast<float>(exact);
  const double step = std::bit_cast<double>(std::bit_cast<u64>(largest) & 0x7ffULL << 52) * 0x1p-24;
  auto steps = static_cast<i64>(sum / step);
  for (const double product : products) steps += static_cast<i64>(product / step);
  const double total = static_cast<double>(steps) * step;
  const auto nearest = static_cast<float>(total);
  const bool is_past = std::abs(nearest) > std::abs(total) && std::abs(total) < 0x1p128;
  return is_past ? std::nextafter(nearest, 0.0F) : nearest;
}

// T is the operands' type, with float for TF32.
template <class T>
void multiply(const WarpOperands& warp) {
  require_whole(warp);
  constexpr int per_word = 4 / sizeof(T);
  constexpr int depth = 8 * per_word;
  using Wide = Widened<T>;
  Wide a[16][depth];
  Wide b[depth][8];
  Wide c[16][8];
  const auto element = [](u32 word, int i) -> Wide {
    if (same<T, float>) word &= ~0x1fffU;
    return widen(std::bit_cast<std::array<T, per_word>>(word)[i]);
  };
  const auto accumulator = [&](int lane, int i) -> Wide& {
    return c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  };
  for_each_lane<MmaRegisters>(warp, [&](int lane, const MmaRegisters& own) {
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < per_word; ++i) {
        const int k = (4 * half + lane % 4) * per_word + i;
        a[lane / 4][k] = element(own.a[2 * half], i);
        a[lane / 4 + 8][k] = element(own.a[2 * half + 1], i);
        b[k][lane / 4] = element(own.b[half], i);
      }
    }
    for (int i = 0; i < 4; ++i) accumulator(lane, i) = std::bit_cast<Wide>(own.accumulators[i]);
  });
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; k += same<T, float> ? 4 : 1) {
      for (int column = 0; column < 8; ++column) {
        if constexpr (same<T, float>) {
          const auto term = [&](int i) { return double{a[row][k + i]} * b[k + i][column]; };
          c[row][column] =
              add_as_tensor_cores(c[row][column], {term(0), term(1), term(2), term(3)});
        } else {
          c[row][column] += a[row][k] * b[k][column];
        }
      }
    }
  }
  for_each_lane<MmaRegisters>(warp, [&](int lane, MmaRegisters& own) {
    for (int i = 0; i < 4; ++i) own.accumulators[i] = std::bit_cast<u32>(accumulator(lane, i));
  });
}

}  // namespace

void sync_warp() {
  converge(nullptr, [](const WarpOperands&) {});
}

u64 shuffle(u64 value, int source_lane) {
  struct Operands {
    u64 value;
    int source;
    u64 result;
  } operands{value, source_lane, 0};
  converge(&operands, [](const WarpOperands& warp) {
    for_each_lane<Operands>(warp, [&](int, Operands& own) {
      if (const auto* source = static_cast<const Operands*>(warp[own.source])) {
        own.result = source->value;
      } else {
        fill_with_garbage(&own.result, sizeof(own.result));
      }
    });
  });
  return operands.result;
}

u32 match(int value) {
  struct Operands {
    int value;
    u32 equal_lanes;
  } operands{value, 0};
  converge(&operands, [](const WarpOperands& warp) {
    for_each_lane<Operands>(warp, [&](int, Operands& own) {
      for_each_lane<Operands>(warp, [&](int lane, const Operands& other) {
        if (other.value == own.value) own.equal_lanes |= 1U << lane;
      });
    });
  });
  return operands.equal_lanes;
}

int reduce(Reduction reduction, int value) {
  static constexpr std::array kinds{reduce_with<add>, reduce_with<bit_or>, reduce_with<minimum>,
                                    reduce_with<maximum>};
  converge(&value, kinds[static_cast<int>(reduction)]);
  return value;
}

void distribute_matrices(u32 (&words)[4], bool transposed) {
  converge(&words, transposed ? distribute<true> : distribute<false>);
}

void mma(MmaType type, MmaRegisters& registers) {
  static constexpr std::array kinds{multiply<Float16>, multiply<BFloat16>, multiply<float>,
                                    multiply<i8>};
  converge(&registers, kinds[static_cast<int>(type)]);
}

float from_f16(u16 bits) { return widen(Float16{bits}); }
u16 to_f16(float value) { return narrow<Float16>(value).bits; }
u16 to_bf16(float value) { return narrow<BFloat16>(value).bits; }

}  // namespace vicino::driver
