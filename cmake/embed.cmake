# Writes OUTPUT, a C++ file that holds every file under FOLDER as text. Run with `cmake -P`.
file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*.hpp" "${FOLDER}/*.cuh")
set(entries "")
foreach(name IN LISTS names)
  file(READ "${FOLDER}/${name}" text)
  string(APPEND entries "      {\"${name}\", R\"vicino(${text})vicino\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"cuda/program.hpp\"

std::span<const vicino::cuda::SourceFile> vicino::cuda::embedded_sources() {
  static constexpr SourceFile files[] = {
${entries}  };
  return files;
}
")
