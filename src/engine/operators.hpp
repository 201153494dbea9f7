// The operators that a node may name, and how a node's arguments fill their structs.
#pragma once

#include <set>

#include "call/prepared.hpp"
#include "engine/graph.hpp"

namespace vicino::cpu {
class KeptWeights;
}

namespace vicino::engine {

// Collects the kernels that a GPU which is not there would need.
struct Survey {
  Limits limits;
  std::set<std::string> sources{};

  Prepared plan(const Operator& call);
};

// What a node's sizes and values stand for in one call.
struct Bindings {
  std::span<const std::int64_t> sizes;
  std::span<const TensorView> views;
  const TensorView* out = nullptr;  // for the first output, if the operator takes any strides there
  std::optional<std::int64_t> capacity{};
  cpu::KeptWeights* kept = nullptr;
  Survey* survey = nullptr;

  std::int64_t integer(const Argument& argument) const {
    const Size* size = argument.find<Size>();
    return size != nullptr ? sizes[size->id] : argument.as<std::int64_t>();
  }
};

struct OperatorEntry {
  const ops::OpInfo* info;
  std::vector<std::string> fields;
  Prepared (*prepare)(const OperatorEntry&, const Node&, const Bindings&);

  bool has(std::string_view field) const { return std::ranges::count(fields, field) > 0; }
};

// Null for the nodes that the engine handles itself, such as views.
const OperatorEntry* find_operator(std::string_view name);

inline bool is_engines_own(std::string_view name) {
  constexpr std::array names{"reshape", "permute",    "expand", "slice", "concatenate",
                             "norm",    "activation", "count",  "mask",  "windows"};
  return std::ranges::count(names, name) > 0;
}

}  // namespace vicino::engine
