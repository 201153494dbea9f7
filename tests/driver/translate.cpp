#include "translate.hpp"

#include <algorithm>
#include <array>
#include <regex>
#include <sstream>
#include <utility>

namespace vicino::driver {
namespace {

// From `TEXT : "=r"(a) : "r"(b) : "memory")`, which starts at `at`, writes `TEXT>((a), (b))`.
// Returns the position after it.
std::size_t translate_operands(const std::string& source, std::size_t at, std::string& out) {
  bool in_text = true;
  int operands = 0;
  for (int depth = 0; at < source.size(); ++at) {
    const char letter = source[at];
    if (letter == '"') {
      const std::size_t end = std::min(source.find('"', at + 1), source.size());
      if (in_text) out.append(source, at, end + 1 - at);
      at = end;
    } else if (depth == 0 && (letter == ':' || letter == ',' || letter == ')')) {
      if (std::exchange(in_text, false)) out += ">(";
      if (letter == ')') break;
    } else {
      if (letter == '(' && depth++ == 0 && !in_text && operands++ > 0) out += ", ";
      if (letter == ')') --depth;
      out += letter;
    }
  }
  out += ')';
  return std::min(at + 1, source.size());
}

std::string translate_asm(const std::string& source) {
  static const std::regex opening(R"(\basm( volatile)? ?\()");
  std::string out;
  std::size_t done = 0;
  for (std::size_t at = source.find("asm"); at != source.npos; at = source.find("asm", at + 1)) {
    using namespace std::regex_constants;
    std::cmatch match;
    const auto flags = at > 0 ? match_continuous | match_prev_avail : match_continuous;
    if (!std::regex_search(source.c_str() + at, match, opening, flags)) continue;
    out.append(source, done, at - done).append("::vicino::driver::ptx<");
    done = translate_operands(source, at + match.length(), out);
  }
  return out.append(source, done);
}

struct Rule {
  const char* keyword;  // spares most lines the regular expression
  std::regex pattern;
  const char* replacement;
};

}  // namespace

std::string translate(const std::string& source) {
  static const std::array rules{
      Rule{"__shared__", std::regex(R"(extern __shared__ (?:__align__\(\d+\) )?(.+) (\w+)\[\];)"),
           "auto* const $2 = reinterpret_cast<$1*>(::vicino::driver::dynamic_shared);"},
      Rule{"__shared__", std::regex(R"(__shared__ ([^;]+?) (\w+)((?:\[[^;]*\])?);)"),
           "static ::vicino::driver::Guarded<$1$3> $2_guarded; static auto& $2 = $2_guarded.value; "
           "::vicino::driver::declare_shared(&$2, sizeof($2));"},
      Rule{"volatile", std::regex(R"(\bvolatile (\w+)\* (\w+))"),
           "::vicino::driver::VolatilePointer<$1> $2"},
      // All threads then read one copy, as on a GPU.
      Rule{"__grid_constant__", std::regex(R"(__grid_constant__ ([^()]+?) (\w+[,)]))"), "$1& $2"}};

  std::istringstream lines(translate_asm(source));
  std::string out;
  for (std::string line; std::getline(lines, line); out.append(line).append("\n")) {
    for (const auto& [keyword, pattern, replacement] : rules) {
      if (line.find(keyword) != line.npos) line = std::regex_replace(line, pattern, replacement);
    }
  }
  return out;
}

std::string entries_of(const std::string& source) {
  static const std::regex kernel(R"(extern "C" __global__[^{;]*?\bvoid\s+(\w+)\()");
  std::string out;
  for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end;
       ++match) {
    out += match->format(R"(extern "C" [[gnu::visibility("default")]] const vicino::driver::Entry )"
                         "$1_entry = vicino::driver::entry_of<$1>($1);\n");
  }
  return out;
}

}  // namespace vicino::driver
