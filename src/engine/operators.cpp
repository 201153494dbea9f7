#include "engine/operators.hpp"

#include "ops/general.hpp"
#include "ops/products.hpp"
#include "ops/registry.hpp"

namespace vicino::engine {
namespace {

// The position of a name in a list such as "max, min, sum".
int position_in(std::string_view names, const std::string& name) {
  for (int number = 0; number <= std::ranges::count(names, ','); ++number) {
    if (ops::FieldName{names, number}.text() == name) return number;
  }
  fail_value("'", name, "' is not one of ", names);
}

template <class Enum>
int position_of(const Argument& argument) {
  return with_names(Enum{}, [&](const char* /*type*/, const char* names) {
    return position_in(names, argument.as<std::string>());
  });
}

class Reader {
 public:
  explicit Reader(const Bindings& bindings) : at_(bindings) {}

  // An argument that is absent keeps the struct's default.
  template <class T>
  void fill(const Node& node, const std::string& name, T& to) const {
    if (const Argument& from = node[name]; !from.is_none()) read(from, to);
    if constexpr (std::is_same_v<T, std::optional<std::int64_t>>) {
      if (at_.capacity && name == "capacity") to = at_.capacity;
    }
  }
  void fill(const Node& /*node*/, const std::string& /*name*/, ops::Into<TensorView>& to) const {
    if (at_.out != nullptr) to.emplace(*at_.out);
  }
  void fill(const Node& /*node*/, const std::string& /*name*/, cpu::KeptWeights*& to) const {
    to = at_.kept;
  }
  void fill(const Node&, const std::string&, std::optional<PointIndex>&) const {}
  void fill(const Node&, const std::string&, std::optional<ConvConfig>&) const {}

 private:
  void read(const Argument& from, TensorView& to) const { to = at_.views[from.as<Value>().id]; }
  void read(const Argument& from, std::int64_t& to) const { to = at_.integer(from); }
  void read(const Argument& from, double& to) const {
    const auto* real = from.find<double>();
    to = real != nullptr ? *real : static_cast<double>(at_.integer(from));
  }
  static void read(const Argument& from, bool& to) { to = from.as<bool>(); }
  static void read(const Argument& from, std::string& to) { to = from.as<std::string>(); }
  static void read(const Argument& from, DType& to) { to = dtype_named(from.as<std::string>()); }
  static void read(const Argument& from, Reduce& to) {
    to = Reduce{position_of<kernels::Reduction>(from)};
  }
  static void read(const Argument& from, Activation& to) {
    to = Activation{position_of<kernels::Nonlinearity>(from)};
  }

  template <class Enum>
    requires std::is_enum_v<Enum>
  static void read(const Argument& from, Enum& to) {
    to = Enum{position_of<Enum>(from)};
  }

  template <class Kind>
  static void read(const Argument& from, ops::Setting<Kind>& to) {
    to.value = from.as<bool>();
  }

  template <class T>
  void read(const Argument& from, std::optional<T>& to) const {
    if (!from.is_none()) read(from, to.emplace());
  }

  template <class T>
  void read(const Argument& from, std::vector<T>& to) const {
    for (const Argument& item : from.items()) read(item, to.emplace_back());
  }

  template <class T, std::size_t count>
  void read(const Argument& from, std::array<T, count>& to) const {
    const std::vector<Argument>& items = from.items();
    if (items.size() != count && items.size() != 1) Argument::wrong_kind();
    for (std::size_t i = 0; i < count; ++i) read(items[i % items.size()], to[i]);
  }

  const Bindings& at_;
};

template <class Op>
Prepared prepare_node(const OperatorEntry& entry, const Node& node, const Bindings& bindings) {
  typename Op::template Args<TensorView> args{};
  const Reader reader(bindings);
  auto name = entry.fields.begin();
  ops::for_each_argument(args, [&](ops::FieldName, auto& to) { reader.fill(node, *name++, to); });
  const Op call(args);
  if (bindings.survey != nullptr) return bindings.survey->plan(call);
  // `prepare` would plan even an idle call for a bundle, which the engine's own operators cannot
  // do.
  return call.is_idle() ? Prepared{call.device, call.outputs} : prepare(call);
}

using Table = std::map<std::string, OperatorEntry, std::less<>>;

Table list_operators() {
  Table table;
  const auto add = [&]<class Op>() {
    if constexpr (Op::info.in_engine) {
      OperatorEntry entry{&Op::info, {}, prepare_node<Op>};
      typename Op::template Args<TensorView> args{};
      ops::for_each_argument(
          args, [&](ops::FieldName name, auto&) { entry.fields.emplace_back(name.text()); });
      table.emplace(Op::info.name, std::move(entry));
    }
  };
  ops::Registry::for_each(add);
  ops::GeneralOperators::for_each(add);
  ops::ProductOperators::for_each(add);
  return table;
}

}  // namespace

Prepared Survey::plan(const Operator& call) {
  if (call.is_idle()) return {call.device, call.outputs};
  std::vector<Prepared> plans = call.every_plan(limits);
  plans.push_back(call.plan(limits));
  for (const Prepared& prepared : plans) {
    for (const Launch* launch : prepared.launches())
      sources.insert(launch->kernel.module.program.source);
    if (prepared.standby != nullptr) sources.insert(prepared.standby->program.source);
  }
  return plans.back();
}

const OperatorEntry* find_operator(std::string_view name) {
  static const Table& table = *new Table(list_operators());  // other threads may call at exit
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace vicino::engine
