find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# Optimized for size, as nanobind would have it, a small eager call is slower.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE vicino vicino_internal)
target_compile_definitions(_core PRIVATE VICINO_VERSION="${PROJECT_VERSION}")
target_precompile_headers(_core PRIVATE <nanobind/nanobind.h> ${common_headers})
install(TARGETS _core LIBRARY DESTINATION vicino)
install(DIRECTORY ${tile_headers} DESTINATION vicino/include)
install(FILES ${PROJECT_SOURCE_DIR}/kernels/types.hpp DESTINATION vicino/include)
