find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(vicino_tests ${sources})
target_link_libraries(vicino_tests PRIVATE vicino vicino_internal GTest::gtest_main)
target_compile_options(vicino_tests PRIVATE -O1)
gtest_discover_tests(vicino_tests NO_PRETTY_VALUES)

add_executable(example_ball_pool ../../examples/ball_pool.cpp)
target_link_libraries(example_ball_pool PRIVATE vicino::vicino)
add_test(NAME Example.BallPool COMMAND example_ball_pool)
set_tests_properties(Example.BallPool PROPERTIES PASS_REGULAR_EXPRESSION "^7 20 from 2 points")
