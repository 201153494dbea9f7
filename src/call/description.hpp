// How an operator describes itself: one struct of arguments, and one record of traits. The Python
// function, the torch operator, its fake kernel and the type stub are all made from these two.
//
// An argument struct is a template on its tensors' type, `View`. That is TensorView for a real
// call, and a view of symbolic sizes while torch traces one. A member that has VICINO_FIELDS of its
// own is a group of arguments that several operators share, and its fields count as the operator's.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/layout.hpp"
#include "types.hpp"

namespace vicino::ops {

inline constexpr int max_outputs = 8;

struct OpInfo {
  const char* name;
  // A call that is not asked for the last of these leaves them out of its layouts.
  std::array<const char*, max_outputs> outputs;
  bool discrete = false;                    // its outputs are indices, so it has no gradient
  bool in_torch = true;                     // it is an operator of torch's too
  std::array<const char*, 8> contiguous{};  // the tensors that it cannot read with other strides
  int counted_axis = 0;   // of the first output, if only the data can tell its size
  bool in_engine = true;  // false if only eager calls need it, which a file must not make
};

template <class T>
using Maybe = std::optional<T>;

// The caller's memory for the first output.
template <class View>
struct Into : std::optional<View> {};

// A flag that C++ callers pass, and that Python reads from torch's global settings. Reading it
// there takes a noticeable part of a small call, so that happens only if the operator asks.
template <class Kind>
struct Setting {
  bool value = false;
  bool (*ask)() = nullptr;

  bool is_on() const { return ask != nullptr ? ask() : value; }
};
using Deterministic = Setting<struct DeterministicKind>;
using AllowsTf32 = Setting<struct Tf32Kind>;

// The size of an output that only the data can tell. A real call allocates it once it knows.
template <class View>
SizeOf<View> unknown_size() {
  return 0;
}

template <class View>
SizeOf<View> or_unknown(const Maybe<SizeOf<View>>& size) {
  return size ? *size : unknown_size<View>();
}

// Found only when it is needed, so that reading a call's arguments parses no text.
struct FieldName {
  std::string_view list;  // as VICINO_FIELDS has it
  int number;

  std::string_view text() const {
    std::string_view rest = list;
    for (int i = 0; i < number; ++i) rest.remove_prefix(rest.find(", ") + 2);
    return rest.substr(0, rest.find(','));
  }
};

template <class T>
concept HasFields = requires(const T& value) { value.with_fields([](const auto & ...) {}); };

// Calls `visit(name, field)` for each argument, in the order of their declaration.
template <HasFields Args, class Visit>
void for_each_argument(Args& args, Visit&& visit) {
  args.with_fields([&](const char* /*type*/, const char* names, const auto&... fields) {
    int number = 0;
    const auto visit_field = [&]<class T>(const T& field) {
      const FieldName name{names, number++};
      if constexpr (HasFields<T>) {
        for_each_argument(const_cast<T&>(field), visit);
      } else {
        visit(name, const_cast<T&>(field));
      }
    };
    (visit_field(fields), ...);
  });
}

}  // namespace vicino::ops
