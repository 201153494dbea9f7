find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(vicino_tests ${sources})
target_link_libraries(vicino_tests PRIVATE vicino vicino_internal GTest::gtest_main)
target_compile_options(vicino_tests PRIVATE -O1)
set_source_files_properties(network_test.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS VICINO_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_precompile_headers(vicino_tests PRIVATE <gtest/gtest.h> <random> ${common_headers})
# These two only fill and compare tensors, which under the sanitizers takes longer than the library.
set_source_files_properties(support.cpp pool_case.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all"
                                                                 SKIP_PRECOMPILE_HEADERS ON)
gtest_discover_tests(vicino_tests NO_PRETTY_VALUES)

add_executable(tiles_gemm ${PROJECT_SOURCE_DIR}/examples/tiles/gemm.cpp)
target_link_libraries(tiles_gemm PRIVATE vicino)
add_executable(detect ${PROJECT_SOURCE_DIR}/examples/detect.cpp)
target_link_libraries(detect PRIVATE vicino)
add_library(sweep_driver OBJECT ${PROJECT_SOURCE_DIR}/benchmarks/sweep_driver.cpp)
target_link_libraries(sweep_driver PRIVATE vicino)
find_path(NANOFLANN_INCLUDE nanoflann.hpp)
if(NANOFLANN_INCLUDE)
  add_executable(nearest ${PROJECT_SOURCE_DIR}/benchmarks/nearest.cpp)
  target_link_libraries(nearest PRIVATE vicino)
  target_include_directories(nearest SYSTEM PRIVATE ${NANOFLANN_INCLUDE})
endif()
