# A project of its own, on an installed Vicino.
cmake_minimum_required(VERSION 3.25)
project(vicino_examples LANGUAGES CXX)

find_package(vicino 0.1 REQUIRED)
foreach(path obstacles ball_pool conv detect tiles/gemm)
  cmake_path(GET path FILENAME name)
  add_executable(${name} ${path}.cpp)
  target_link_libraries(${name} PRIVATE vicino::vicino)
endforeach()

# This one calls the CUDA runtime itself, to capture a graph. It also runs without a GPU.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(rgbd rgbd.cpp)
  target_link_libraries(rgbd PRIVATE vicino::vicino CUDA::cudart_static)
endif()
