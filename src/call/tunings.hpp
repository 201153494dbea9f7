// What one GPU knows beyond its limits: the winners of earlier tunings, and its bundle.
#pragma once

#include <optional>
#include <string>

#include "cuda/launch.hpp"
#include "vicino/kernel.hpp"

namespace vicino {

struct TuningRecord {
  std::string method;  // one word
  TileConfig tile;

  bool operator==(const TuningRecord&) const = default;
};

std::optional<TuningRecord> read_record(const std::string& key);

// Returns whether it reached the disk.
bool write_record(const std::string& key, const TuningRecord& record, double microseconds);

// Each GPU has one, which lasts until exit, so a planner may remember its choices by its address.
class Tunings {
 public:
  static const Tunings& of(const cuda::Gpu& gpu);

  // Names the GPU and the toolchain. A record's key starts with it.
  std::string machine() const;

  // Null if there is none that this GPU can run.
  const cuda::Bundle* bundle() const { return cuda::usable_bundle(gpu_); }

  explicit Tunings(const cuda::Gpu& gpu) : gpu_(gpu) {}

 private:
  const cuda::Gpu& gpu_;
};

}  // namespace vicino
