#include "cuda/program.hpp"

#include <algorithm>

#include "base/checksum.hpp"

namespace vicino::cuda {
namespace {

// It reads any quoted or bracketed name after the word, which at worst adds a header.
void add_headers(std::string_view text, std::vector<const SourceFile*>& found,
                 std::vector<std::string_view>& seen) {
  const std::span files = embedded_sources();
  for (std::size_t at = text.find("include"); at != text.npos; at = text.find("include", at + 1)) {
    const std::size_t start = text.find_first_of("\"<\n", at) + 1;
    const std::string_view name = text.substr(start, text.find_first_of("\">\n", start) - start);
    const auto file = std::ranges::find(files, name, &SourceFile::name);
    if (file == files.end() || std::ranges::count(seen, name) > 0) continue;
    seen.push_back(name);
    add_headers(file->text, found, seen);
    found.push_back(&*file);
  }
}

}  // namespace

std::vector<const SourceFile*> headers_of(std::string_view source) {
  std::vector<const SourceFile*> found;
  std::vector<std::string_view> seen;
  add_headers(source, found, seen);
  return found;
}

std::string stamped(const std::string& source) {
  std::string headers;
  for (const SourceFile* file : headers_of(source)) headers.append(file->name).append(file->text);
  return concat(source, "// headers ", checksum(headers), '\n');
}

}  // namespace vicino::cuda
