// Instantiates a kernel template for one configuration.
#pragma once

#include <initializer_list>
#include <string>
#include <type_traits>

#include "cuda/launch.hpp"

namespace vicino {

std::string enumerator(const char* type, const char* names, int value);
std::string initializer(const char* type, const char* names,
                        std::initializer_list<std::string> values);

// As C++ source. Structs need VICINO_FIELDS, and enumerations VICINO_ENUM.
template <class T>
std::string literal(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return concat(std::boolalpha, value);
  } else if constexpr (std::is_array_v<T>) {
    const auto* end = std::end(value);
    while (end != value && end[-1] == 0) --end;
    std::string text;
    for (const auto* item = value; item != end; ++item)
      text += concat(text.empty() ? "" : ", ", *item);
    return '{' + text + '}';
  } else if constexpr (std::is_enum_v<T>) {
    return with_names(value, [&](const char* type, const char* names) {
      return enumerator(type, names, static_cast<int>(value));
    });
  } else {
    return value.with_fields([](const char* type, const char* names, const auto&... fields) {
      return initializer(type, names, {literal(fields)...});
    });
  }
}

struct Entry {
  const char* function;  // a template that takes the configuration
  int threads;
  int resident_blocks = 1;
  int cluster = 1;               // blocks
  const char* params = nullptr;  // its own type of them, if it differs from the others'

  bool checks_batches = false;

  std::string attributes() const;
};

// The kernel first checks its call's lengths and offsets. Every plan that reads any has one such.
inline Entry checking(Entry entry) {
  entry.checks_batches = true;
  return entry;
}

// Each entry becomes a kernel named vicino_FUNCTION, which takes one struct of type `params`.
cuda::Program write_program(const char* header, const std::string& config, const char* params,
                            std::initializer_list<Entry> entries, int shared_bytes);

// The same, once for each header and configuration. After that it builds no string.
template <class Config>
const cuda::Module& instantiate(const char* header, const Config& config, const char* params,
                                std::initializer_list<Entry> entries, int shared_bytes = 0) {
  struct Known {
    Config config;
    std::string_view header;
    const cuda::Module* module;
  };
  static std::mutex mutex;
  static auto& all = *new std::vector<Known>;  // other threads may still call at exit
  const std::lock_guard lock(mutex);
  for (const Known& known : all) {
    if (known.config == config && known.header == header) return *known.module;
  }
  all.push_back(
      {config, header,
       new cuda::Module(write_program(header, literal(config), params, entries, shared_bytes))});
  return *all.back().module;
}

}  // namespace vicino
