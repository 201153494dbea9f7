// The configurations, which are dataclasses in Python, and the results of tuning them.
#pragma once

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>

#include "ops/conv2d/conv2d.hpp"
#include "scalars.hpp"

namespace vicino::python {

// The package has imported the module by the time of any call.
inline nb::object config_class(const char* name) {
  return nb::module_::import_("vicino._configs").attr(name);
}

inline TileConfig read_tile(nb::handle object, const char* name, const char* type = "TileConfig") {
  if (!nb::isinstance(object, config_class(type))) wrong_type(name, object, concat("a ", type));
  const auto field = [&](const char* key) { return nb::cast<int>(object.attr(key)); };
  return {field("block_m"), field("block_n"), field("block_k"), field("stages"), field("threads")};
}

// A torch operator has it as a list: the tile's five numbers, and the loop's.
inline ConvConfig read_config(nb::handle object) {
  if (nb::isinstance<nb::list>(object) && nb::len(object) == 6) {
    const auto [m, n, k, stages, threads, loop] = nb::cast<std::array<int, 6>>(object);
    return {
        m,       n,
        k,       stages,
        threads, ops::check_choice<ConvLoop>(ConvLoop{loop}, ConvLoop::tf32x3, "loop", "ConvLoop")};
  }
  const auto [m, n, k, stages, threads] = read_tile(object, "config", "ConvConfig");
  return ConvConfig{m,       n,
                    k,       stages,
                    threads, ConvLoop{read_choice(object.attr("loop"), "loop", conv_loop_names)}};
}

inline nb::object to_python(const TileConfig& c) {
  return config_class("TileConfig")(c.block_m, c.block_n, c.block_k, c.stages, c.threads);
}

inline nb::object to_python(const ConvConfig& c) {
  return config_class("ConvConfig")(c.block_m, c.block_n, c.block_k, c.stages, c.threads,
                                    conv_loop_names.at(static_cast<std::size_t>(c.loop)));
}

// Calls `tune()` outside Python. Returns the trials, and whether the winner was stored.
template <class Tune>
nb::tuple tuning_of(Tune tune) {
  const auto tuning = [&] {
    const OutsidePython outside;
    return tune();
  }();
  nb::list trials;
  for (const auto& [config, verdict, microseconds, problem] : tuning.trials) {
    const char* word = std::array{"right", "wrong", "failed"}.at(static_cast<std::size_t>(verdict));
    trials.append(config_class("Trial")(to_python(config), word, microseconds, problem));
  }
  return nb::make_tuple(trials, tuning.stored);
}

}  // namespace vicino::python
