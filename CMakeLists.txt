cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(vicino VERSION ${version} LANGUAGES CXX)

option(VICINO_PYTHON "Build the Python module" OFF)
option(VICINO_TESTS "Build the C++ tests" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
include(cmake/headers.cmake)

# What the library's own sources, and its tests, are built with.
add_library(vicino_internal INTERFACE)
target_include_directories(vicino_internal INTERFACE include src kernels)
target_link_libraries(vicino_internal INTERFACE vicino_outside_headers)
# Distances must round at every step, so no multiply and add may be fused.
target_compile_options(vicino_internal INTERFACE -ffp-contract=off -fno-math-errno -fopenmp-simd
                                                 -Wall -Wextra)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.hpp kernels/*.cuh)
add_custom_command(
  OUTPUT embedded_sources.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/kernels" -DOUTPUT=embedded_sources.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
  DEPENDS ${kernel_sources} cmake/embed.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/cpu/vectors/")
add_library(vicino STATIC ${sources} embedded_sources.cpp)
add_library(vicino::vicino ALIAS vicino)
target_compile_features(vicino PUBLIC cxx_std_20)
target_include_directories(vicino PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(vicino PRIVATE $<BUILD_INTERFACE:vicino_internal> Threads::Threads
                                     ${CMAKE_DL_LIBS})

# Most sources read these.
set(common_headers <algorithm> <filesystem> <functional> <memory> <mutex> <sstream> <variant> <vector>)
target_precompile_headers(vicino PRIVATE ${common_headers} src/call/prepared.hpp)

file(GLOB loops CONFIGURE_DEPENDS src/cpu/vectors/*.cpp)
function(vicino_add_loops level)
  add_library(vicino_${level} OBJECT ${loops})
  target_compile_definitions(vicino_${level} PRIVATE VICINO_LEVEL=${level})
  target_compile_options(vicino_${level} PRIVATE ${ARGN})
  target_link_libraries(vicino_${level} PRIVATE vicino_internal)
  target_sources(vicino PRIVATE $<TARGET_OBJECTS:vicino_${level}>)
endfunction()

set_source_files_properties(src/cpu/vectors/conv.cpp src/cpu/vectors/depthwise.cpp
                            src/cpu/vectors/elements.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
vicino_add_loops(baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  vicino_add_loops(avx2 -mavx2 -mfma -mf16c)
  vicino_add_loops(avx512 -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

# What "vicino/tile.cuh" needs. It is installed for editors to read; NVRTC gets the embedded copy.
set(tile_headers vicino user tile ptx)
list(TRANSFORM tile_headers PREPEND ${PROJECT_SOURCE_DIR}/kernels/)

if(VICINO_PYTHON)
  add_subdirectory(python/bindings)
  set(exclusion EXCLUDE_FROM_ALL)  # a wheel holds only the module
endif()
include(cmake/install.cmake)
if(VICINO_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
