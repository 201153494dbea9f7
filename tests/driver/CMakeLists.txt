# The test driver: stand-ins for libcuda and libnvrtc that run kernels on the CPU. `run` builds it.
cmake_minimum_required(VERSION 3.25)
project(vicino_test_driver LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Boost CONFIG REQUIRED COMPONENTS context)
include(../../cmake/headers.cmake)
include_directories(../../kernels ../../src)
add_compile_options(-Wall -Wextra)

# It calls AddressSanitizer's runtime, which `run` preloads, but only kernels are instrumented.
add_library(cuda SHARED cuda.cpp scheduler.cpp instructions.cpp)
set_target_properties(cuda PROPERTIES SOVERSION 1)
target_compile_options(cuda PRIVATE -O3 -g1 -ffp-contract=off -fno-semantic-interposition)
# clang-tidy finds the sanitizers' headers only among GCC's.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=include OUTPUT_VARIABLE gcc_headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_options(cuda PRIVATE -idirafter${gcc_headers})
target_link_libraries(cuda PRIVATE vicino_outside_headers Boost::context ${CMAKE_DL_LIBS})

add_library(nvrtc SHARED nvrtc.cpp translate.cpp)
target_compile_definitions(
  nvrtc PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}" DEVICE_HEADERS="${PROJECT_SOURCE_DIR}/device"
                DRIVER_LIBRARY="$<TARGET_SONAME_FILE:cuda>")
target_compile_options(nvrtc PRIVATE -O1)
target_link_libraries(nvrtc PRIVATE vicino_outside_headers)
