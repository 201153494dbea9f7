// The winners of tunings, on disk.
#pragma once

#include <optional>
#include <string>

#include "cuda/gpu.hpp"
#include "vicino/kernel.hpp"

namespace vicino::tune {

struct Record {
  std::string method;  // one word
  TileConfig tile;

  bool operator==(const Record&) const = default;
};

// Names the GPU and the toolchain. A key starts with it.
std::string machine_of(const cuda::Gpu& gpu);

std::optional<Record> read_record(const std::string& key);

// Returns whether it reached the disk.
bool write_record(const std::string& key, const Record& record, double microseconds);

}  // namespace vicino::tune
