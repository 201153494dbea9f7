#include "cuda/bad_values.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <deque>
#include <mutex>
#include <vector>

#include "base/tensor.hpp"
#include "cuda/host_words.hpp"
#include "cuda/stream.hpp"
#include "sparse/sites.hpp"

namespace vicino::cuda {
namespace {

using kernels::BadValue;
using kernels::Report;
using kernels::Reporter;
using kernels::u64;

std::mutex mutex;

// Kept until exit, when other threads may still call.
std::vector<const char*>& operations() {
  static auto& names = *new std::vector{"an operator"};
  return names;
}

std::string what_was_wrong(const Report& report) {
  const kernels::i64 number = report.number();
  const auto lengths = [&](const char* name) {
    return concat(name, '[', number, "] is out of range; it must be from 0 to the padded size");
  };
  const auto offsets = [&](const char* name) {
    return concat(name, '[', number,
                  "] is wrong; offsets must run from 0 to the number of rows, and not decrease");
  };
  const std::string site =
      number >= 0 ? concat("sites[", number, ']') : concat("output_sites[", ~number, ']');
  switch (report.what()) {
    case BadValue::point_lengths: return lengths("point_lengths");
    case BadValue::query_lengths: return lengths("query_lengths");
    case BadValue::point_offsets: return offsets("point_offsets");
    case BadValue::query_offsets: return offsets("query_offsets");
    case BadValue::index:
      return concat("indices holds ", number,
                    "; an index must be below its cloud's number of points, or -1 for none");
    case BadValue::axis_index:
      return concat("indices holds ", number, ", which is out of range for its axis of x");
    case BadValue::voxel:
      return concat("voxel_of_point holds ", number,
                    "; an index must be below count, or -1 for none");
    case BadValue::negative_cloud:
      return site + " has a negative cloud; a cloud is 0 or more, or -1 for padding";
    case BadValue::outside_site:
      return concat(site,
                    " is outside the shape or the batch; without a shape, cells must be within ",
                    kernels::cell_limit, " of 0");
    case BadValue::repeated_site: return site + " repeats an earlier row; no site may come twice";
    case BadValue::run_offsets:
      return concat("offsets[", number,
                    "] is wrong; offsets must not decrease, and must be from 0 to the length of "
                    "order, or without one, to the rows of qkv");
    case BadValue::order: return concat("order holds ", number, "; an entry must be a row of qkv");
    case BadValue::off_curve:
      return site +
             " is off the curve; cells must be from 0 to 65535, and clouds from 0 to 65534, or -1 "
             "for padding";
    default:
      return concat("point ", number, " is over ", kernels::cell_limit,
                    " cells from the origin; use a nearer origin or a larger size, or drop such "
                    "points with a shape");
  }
}

// A page of our own, which stays readable at exit even if the program has reset the GPU.
struct Flag {
  std::once_flag once;
  std::atomic<u64*> on_host = nullptr;
  u64* on_gpu = nullptr;
  pid_t process = 0;  // a forked child does not inherit the page

  bool is_set() const {
    u64* words = on_host.load(std::memory_order_acquire);
    return words != nullptr && std::any_of(words, words + Reporter::word_count, [](u64& word) {
             return std::atomic_ref(word).load(std::memory_order_relaxed) != 0;
           });
  }

  // Empty if there is no report, or if another thread has taken it.
  std::string take(Device device) const {
    const std::lock_guard lock(mutex);
    Report report{0};
    for (int slot = 0; slot < Reporter::word_count; ++slot) {
      const u64 word = std::atomic_ref(on_host.load()[slot]).exchange(0);
      if (report.word == 0) report.word = word;
    }
    if (report.word == 0) return "";
    return concat(
        "in a call of ", operations().at(report.operation()), " on ", device, ", ",
        what_was_wrong(report),
        ". The GPU found that after the call had returned, so its results are not to be used");
  }
};

std::deque<Flag>& flags() {
  static auto& all = *new std::deque<Flag>(gpu_count());
  return all;
}

std::atomic<bool> any_flag = false;

// The driver's own handler was registered before this one, and so runs after it.
void print_uncollected() {
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    const Flag& flag = flags()[ordinal];
    if (flag.process != getpid()) continue;
    if (driver().cuCtxPushCurrent(gpu(Device::cuda(ordinal)).context()) == CUDA_SUCCESS) {
      driver().cuCtxSynchronize();
      driver().cuCtxPopCurrent(nullptr);
    }
    if (const std::string message = flag.take(Device::cuda(ordinal)); !message.empty())
      (void)std::fprintf(stderr, "vicino: %s\n", message.c_str());
  }
}

void map_flag(Flag& flag, const Gpu& gpu) {
  const MappedPages page(gpu, Reporter::word_count * sizeof(u64));
  flag.on_gpu = static_cast<u64*>(page.on_gpu);
  flag.process = getpid();
  flag.on_host.store(static_cast<u64*>(page.on_host), std::memory_order_release);
  if (!any_flag.exchange(true)) (void)std::atexit(print_uncollected);
}

}  // namespace

int number_operation(const char* name) {
  const std::lock_guard lock(mutex);
  operations().push_back(name);
  return static_cast<int>(operations().size()) - 1;
}

kernels::Reporter reporter_for(const Gpu& gpu, int operation) {
  Flag& flag = flags()[gpu.ordinal];
  if (flag.on_host.load(std::memory_order_acquire) == nullptr)
    std::call_once(flag.once, [&] { map_flag(flag, gpu); });
  return {flag.on_gpu, operation};
}

void raise_bad_value(const Gpu& gpu, void* stream) {
  const Flag& flag = flags()[gpu.ordinal];
  if (!flag.is_set()) return;
  const ContextScope scope(gpu, ContextScope::Green::kept);
  const OutsideCapture outside_capture;
  auto* queue = static_cast<CUstream>(stream);
  CUstreamCaptureStatus capture{};
  if (driver().cuStreamIsCapturing(queue, &capture) == CUDA_SUCCESS &&
      capture == CU_STREAM_CAPTURE_STATUS_NONE)
    check(driver().cuStreamSynchronize(queue), "waiting for the GPU");
  if (const std::string message = flag.take(Device::cuda(gpu.ordinal)); !message.empty())
    fail_value(message);
}

}  // namespace vicino::cuda

void vicino::synchronize(Device device) {
  if (!device.is_cuda()) return;
  const cuda::Gpu& gpu = cuda::gpu(device);
  const cuda::ContextScope scope(gpu);
  cuda::check(cuda::driver().cuCtxSynchronize(), "waiting for the GPU");
  cuda::raise_bad_value(gpu, nullptr);
}

void vicino::synchronize() {
  for (int ordinal = 0; cuda::any_flag && ordinal < cuda::gpu_count(); ++ordinal) {
    if (cuda::flags()[ordinal].on_host != nullptr) synchronize(Device::cuda(ordinal));
  }
}
