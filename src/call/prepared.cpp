#include "call/prepared.hpp"

#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>

#include "base/checksum.hpp"
#include "base/environment.hpp"

namespace vicino {
namespace {

// VICINO_RECORD is a folder whose name is an architecture's number. Processes that race here write
// the same bytes to the same places.
void note_for_bundle(const Operator& call) {
  static const std::filesystem::path folder = environment("VICINO_RECORD");
  if (folder.empty()) return;
  Limits limits = limits_of(std::stoi(folder.filename()));
  std::optional<Limits> running;
  if (call.device.is_cuda() && cuda::has_driver())
    limits.recording_on = &running.emplace(limits_of(cuda::gpu(call.device)));
  for (const Prepared& prepared : call.every_plan(limits)) {
    for (const Launch* launch : prepared.launches()) {
      const std::string& source = launch->kernel.module.program.source;
      const std::filesystem::path file = folder / checksum(source);
      if (exists(file) || std::ofstream(file) << source << std::flush) continue;
      fail_runtime("a kernel could not be recorded in ", file);
    }
  }
}

// Under VICINO_LOG. A program's source has its configuration, and VICINO_DUMP's names its checksum.
void log_plan(const char* name, const Prepared& call) {
  std::string text =
      concat("vicino: ", name, " on ", call.device, ", ", call.workspace, " bytes of workspace\n");
  for (const Launch* launch : call.launches()) {
    const cuda::Program& program = launch->kernel.module.program;
    const cuda::LaunchShape& shape = launch->shape;
    if (shape.blocks == 0) continue;
    text +=
        concat("  ", program.kernels.at(launch->kernel.entry), " of ", checksum(program.source),
               ": grid ", shape.blocks, 'x', shape.slices, 'x', shape.layers, ", ", shape.threads,
               " threads, ", program.shared_bytes, " bytes of dynamic shared memory\n");
  }
  (void)std::fputs(text.c_str(), stderr);
}

}  // namespace

std::size_t Prepared::reserve(std::size_t count, std::size_t item_size) {
  return std::exchange(workspace,
                       workspace + kernels::round_up<std::size_t>(count * item_size, 128));
}

std::vector<const Launch*> Prepared::launches() const {
  std::vector<const Launch*> found;
  for (const auto& step : steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) found.push_back(launch);
  }
  return found;
}

std::vector<const cuda::Module*> Prepared::missing_modules() const {
  std::vector<const cuda::Module*> missing;
  for (const auto& step : steps) {
    const auto* launch = std::get_if<Launch>(&step);
    if (launch != nullptr && launch->shape.blocks > 0 && !launch->kernel.module.is_loaded())
      missing.push_back(&launch->kernel.module);
  }
  if (standby != nullptr && !standby->is_loaded()) missing.push_back(standby);
  return missing;
}

Buffers Prepared::buffers(const Execution& execution) const {
  Buffers buffers{.execution = execution};
  std::ranges::transform(outputs, buffers.outputs.begin(), &TensorView::data);
  return buffers;
}

void Prepared::run(Buffers buffers, const cuda::Gpu* gpu) const {
  ops::check_workspace(buffers.execution, workspace);
  std::optional<cuda::ContextScope> scope;
  kernels::BatchChecks batch_checks = checks;
  void* stream = buffers.execution.stream;
  if (device.is_cuda() && (!steps.empty() || cuda::has_driver())) {
    if (gpu == nullptr) gpu = &cuda::gpu(device);
    cuda::raise_bad_value(*gpu, stream);
    scope.emplace(*gpu, cuda::ContextScope::Green::kept);
    buffers.reporter = batch_checks.reporter = cuda::reporter_for(*gpu, checks.reporter.operation);
    if (const auto missing = missing_modules(); !missing.empty())
      cuda::load_together(missing, *gpu);
    if (standby != nullptr) standby->on(*gpu);
  }
  for (const auto& step : steps) {
    if (const auto* action = std::get_if<Action>(&step)) {
      (*action)(buffers);
      if (scope) cuda::raise_bad_value(*gpu, stream);  // the action may have waited
    } else if (const auto& launch = std::get<Launch>(step); launch.shape.blocks > 0) {
      Launch::Params params;
      launch.write_params(buffers, batch_checks, params);
      cuda::launch(launch.kernel, launch.shape, &params, *gpu, stream);
    }
  }
}

Prepared plan_on_device(const Operator& call, const char* name) {
  for (const BatchTable& table : call.tables) {
    if (table.device == call.device) continue;
    fail_value(table.name, " is on ", table.device, ", but its batch is on ", call.device,
               "; both must be on one device");
  }
  note_for_bundle(call);
  if (!call.device.is_cuda() || call.is_idle()) {
    return {call.device, call.outputs};
  }
  // Without a driver a program can still size its workspaces, and fails only when it runs.
  Prepared prepared =
      call.plan(cuda::has_driver() ? limits_of(cuda::gpu(call.device)) : limits_of(90));
  for (const BatchTable& table : call.tables)
    prepared.checks.tables[prepared.checks.count++] = table.values;
  static const bool logs = !environment("VICINO_LOG").empty();
  if (logs) log_plan(name, prepared);
  return prepared;
}

}  // namespace vicino
