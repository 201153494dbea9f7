#include "tune/bench.hpp"

#include <tuple>

#include "cpu/parallel.hpp"
#include "tune/compare_params.hpp"

namespace vicino::tune {
namespace {

using namespace kernels;
using Verdict = ConvTrial::Verdict;

constexpr unsigned char poison = 0x7f;  // repeated: a NaN, or a number far beyond any sum

template <class Step>
void attempt(Outcome& outcome, Step step) {
  if (outcome.verdict != Verdict::right) return;
  try {
    step();
  } catch (const Error& error) {
    outcome.verdict = Verdict::failed;
    outcome.problem = error.what();
  }
}

std::string describe(std::size_t element, std::size_t elements) {
  if (element < guard_elements) return "before the output";
  if (element >= guard_elements + elements) return "past the output's end";
  return concat("at element ", element - guard_elements, " in memory order");
}

}  // namespace

Bench::Bench(const cuda::Gpu& gpu)
    : gpu_(gpu), scope_(gpu), tally_(Device::cuda(gpu.ordinal), sizeof(Differences)) {}

void* Bench::Output::inside(const DeviceBuffer& guarded) const {
  return static_cast<char*>(guarded.data()) + guard_elements * size_of(type);
}

void* Bench::add_output(const TensorView& layout, Tolerance tolerance, const void* start) {
  const std::size_t elements = element_count(layout);
  const std::size_t bytes = (elements + 2 * guard_elements) * size_of(layout.dtype);
  outputs_.push_back({kernel_type(layout.dtype),
                      elements,
                      tolerance,
                      start,
                      {layout.device, bytes},
                      {layout.device, bytes}});
  const Output& output = outputs_.back();
  cuda::fill(output.expected.data(), poison, bytes, stream_.get());
  cuda::check(cuda::driver().cuCtxSynchronize(), "waiting for the GPU");
  return output.inside(output.expected);
}

void Bench::launch(cuda::KernelRef kernel, const void* params) const {
  cuda::launch(kernel, {8 * gpu_.multiprocessors, verify_threads}, params, gpu_, stream_.get());
}

std::string Bench::verify(const Prepared& call, const Buffers& buffers) const {
  for (const Output& output : outputs_) {
    cuda::fill(output.result.data(), poison, output.result.size(), stream_.get());
    if (output.start == nullptr) continue;
    cuda::copy_and_wait(output.inside(output.result), output.start,
                        output.elements * size_of(output.type), stream_.get());
  }
  cuda::fill(buffers.execution.workspace, poison, buffers.execution.workspace_size, stream_.get());
  call.run(buffers, &gpu_);

  for (const Output& output : outputs_) {
    cuda::fill(tally_.data(), 0, tally_.size(), stream_.get());
    const CompareParams params{output.result.data(),      output.expected.data(),
                               output.elements,           output.tolerance.relative,
                               output.tolerance.absolute, static_cast<Differences*>(tally_.data())};
    launch({instantiate("tune/compare.cuh", output.type, "CompareParams",
                        {{"compare", verify_threads}})},
           &params);
    Differences found{};
    tally_.download(&found, stream_.get());
    if (found.count == 0) continue;
    return concat(outputs_.size() > 1 ? concat("output ", &output - outputs_.data(), " has ") : "",
                  found.count, " wrong of ", output.elements, " elements, the first ",
                  describe(~found.first_inverted, output.elements));
  }
  return "";
}

double Bench::microseconds(const Prepared& call, const Buffers& buffers) const {
  constexpr int calls = 10;
  constexpr double budget = 5e-3;  // seconds; slow kernels get fewer replays
  const auto replay = stream_.record([&] {
    for (int i = 0; i < calls; ++i) call.run(buffers, &gpu_);
  });
  const auto measure = [&] { return time_replay(call.device, stream_.get(), replay); };
  return sample_times(measure, 1, 5, budget).median * 1e6 / calls;
}

std::vector<Outcome> Bench::race(int candidates, const std::function<Prepared(int)>& prepare,
                                 const std::function<void(bool)>& set_inputs,
                                 const TuningProgress& progress) const {
  const auto report = [&](const char* stage, int done) {
    if (progress) progress(stage, done, candidates);
  };
  std::vector<Outcome> outcomes(candidates);
  std::vector<Prepared> calls(candidates);
  std::atomic<int> compiled = 0;
  cpu::parallel_for(candidates, cpu::threads_for(candidates, 1), [&](int i, int thread) {
    if (thread == 0) report("compiling", compiled);  // only the calling thread may
    outcomes[i].candidate = i;
    attempt(outcomes[i], [&] {
      calls[i] = prepare(i);
      for (const Launch* launch : calls[i].launches()) launch->kernel.module.on(gpu_);
    });
    ++compiled;
  });
  report("compiling", candidates);

  const DeviceBuffer workspace(
      Device::cuda(gpu_.ordinal),
      std::ranges::max_element(calls, {}, &Prepared::workspace)->workspace);
  Buffers buffers{.execution = {stream_.get(), workspace.data(), workspace.size()}};
  std::ranges::transform(outputs_, buffers.outputs.begin(),
                         [](const Output& output) { return output.inside(output.result); });
  const auto verify_all = [&](const char* stage) {
    set_inputs(false);
    for (int i = 0; i < candidates; ++i) {
      attempt(outcomes[i], [&] {
        outcomes[i].problem = verify(calls[i], buffers);
        if (!outcomes[i].problem.empty()) outcomes[i].verdict = Verdict::wrong;
      });
      report(stage, i + 1);
    }
  };

  verify_all("verifying");
  set_inputs(true);
  // Times them forwards and then backwards, so that thermal throttling favours no candidate.
  for (int turn = 0; turn < 2 * candidates; ++turn) {
    const int i = std::min(turn, 2 * candidates - 1 - turn);
    attempt(outcomes[i], [&] { outcomes[i].microseconds += microseconds(calls[i], buffers) / 2; });
    report("timing", (turn + 1) / 2);
  }
  verify_all("verifying again");  // a second chance for a race to show

  std::ranges::stable_sort(outcomes, {}, [](const Outcome& outcome) {
    return std::tuple(outcome.verdict, outcome.microseconds);
  });
  return outcomes;
}

}  // namespace vicino::tune
