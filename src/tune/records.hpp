// Which plan a convolution uses when none is asked for: the tuned one, or the planner's first.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cuda/card.hpp"
#include "plan/conv_plan.hpp"

namespace vicino::tune {

// Everything that a timing depends on. `machine` names the card and the toolchain.
std::string record_key(const ConvProblem& problem, const std::string& machine);

std::optional<ConvConfig> read_record(const std::filesystem::path& cache, const std::string& key);
bool write_record(const std::filesystem::path& cache, const std::string& key,
                  const ConvConfig& config, double microseconds);

// Reads the disk at a problem's first call, and memory after that. It never tunes.
plan::ConvPlan chosen_plan(const ConvProblem& problem, const cuda::Card& card);

// Makes `plan` the chosen one. Returns whether it also reached the disk.
bool choose_plan(const ConvProblem& problem, const cuda::Card& card, const plan::ConvPlan& plan,
                 double microseconds);

}  // namespace vicino::tune
