// A model as plain data: values, and nodes that compute them. It has no address and no device.
// docs/internals/engine.md lists the kinds of node.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.hpp"
#include "call/description.hpp"

namespace vicino::engine {

// A place in Graph::formulas. Equal formulas have one place, so sizes compare by it.
struct Size {
  int id = -1;
  auto operator<=>(const Size&) const = default;
};

struct Formula {
  enum class Kind { number, symbol, add, mul, floor_div, mod, max, min };

  Kind kind = Kind::number;
  std::int64_t number = 0;  // or the symbol's
  Size left{}, right{};
  auto operator<=>(const Formula&) const = default;
};

// A size that only a call can tell.
struct Symbol {
  // It counts the rows of a row set, and is only ever a first axis. A GPU gives each value of the
  // set more rows than that, so that one plan serves many frames.
  bool padded = false;
  std::int64_t least = 0, most = INT64_MAX;  // for which the graph is the model
  bool may_be_one = true;                    // the model squeezes no axis of this size
};

// A place in Graph::values.
struct Value {
  int id = -1;
  auto operator<=>(const Value&) const = default;
};

using Shape = std::vector<Size>;

struct ValueType {
  DType dtype;
  std::optional<Shape> shape;  // a kernel map has none, since each back end lays it out its own way
};

// Enumerators are held by name.
struct Argument : std::variant<std::monostate, bool, std::int64_t, double, std::string, Size, Value,
                               std::vector<Argument>> {
  using variant::variant;

  template <class T>
  const T* find() const {
    return std::get_if<T>(static_cast<const variant*>(this));
  }

  template <class T>
  const T& as() const {
    const T* found = find<T>();
    if (found == nullptr) wrong_kind();
    return *found;
  }

  const std::vector<Argument>& items() const { return as<std::vector<Argument>>(); }
  bool is_none() const { return index() == 0; }

  [[noreturn]] static void wrong_kind();
};

template <class T>
Argument list_of(const std::vector<T>& items) {
  return std::vector<Argument>(items.begin(), items.end());
}

struct Node {
  std::string op;
  // By the names in the operator's argument struct. One that is absent keeps its default there.
  std::map<std::string, Argument, std::less<>> arguments{};
  std::vector<Value> outputs{};
  std::string module{};  // of the model, for messages
  // The symbol that it finds: the first output has so many rows, and the second holds that number.
  std::optional<int> finds{};

  const Argument& operator[](std::string_view name) const;
  Value value(std::string_view name) const { return (*this)[name].as<Value>(); }
  int integer(std::string_view name) const;

  // The values among its arguments, once for each mention.
  std::vector<Value> reads() const;
  void replace(Value old, Value by);
};

struct Graph {
  struct Input {
    Value value;
    bool is_weight = false;  // so what depends only on such inputs can run beside the layers
    std::string name{};
  };

  struct Output {
    Value value;
    std::vector<int> order;  // of its axes in memory, from the outermost
  };

  std::vector<Formula> formulas;
  std::vector<Symbol> symbols;
  std::vector<ValueType> values;
  std::vector<Input> inputs;
  std::vector<int> numbers;  // the symbols that a call passes as integers; inputs show the others
  std::vector<Node> nodes;   // each after those that it reads
  std::vector<Output> outputs;

  Size size(const Formula& formula);
  Size size(std::int64_t number) { return size({.number = number}); }
  Value add_value(DType dtype, std::optional<Shape> shape);

  // Appends a node with one output.
  Value add(Node node, DType dtype, Shape shape);

  DType dtype(Value value) const { return values.at(value.id).dtype; }
  const Shape& shape(Value value) const;
  std::optional<std::int64_t> constant(Size size) const;
  std::optional<int> symbol(Size size) const;

  // The row set that its first axis belongs to.
  std::optional<int> row_set(Value value) const;
};

// As the type prints.
DType dtype_named(std::string_view name);

inline constexpr std::int64_t unknown = INT64_MIN;

// Every formula's value. One that needs an unknown symbol is unknown too.
std::vector<std::int64_t> evaluate(const Graph& graph, std::span<const std::int64_t> symbols);

}  // namespace vicino::engine
