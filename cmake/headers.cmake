# Defines vicino_outside_headers: NVIDIA's declarations of the driver and NVRTC, neither of which is
# linked, and nlohmann/json. They come from wheels, if the Python in use has them, or from the system.
set(hints "")
find_package(Python QUIET COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(';'.join(sys.path), end='')"
    OUTPUT_VARIABLE package_folders)
  foreach(folder IN LISTS package_folders)
    list(APPEND hints "${folder}/nvidia/cu13" "${folder}/nvidia/cuda_runtime"
         "${folder}/nvidia/cuda_nvrtc" "${folder}/nlohmann_json")
  endforeach()
endif()

add_library(vicino_outside_headers INTERFACE)
foreach(header cuda nvrtc)
  unset(folder)
  find_path(folder ${header}.h HINTS ${hints} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda PATH_SUFFIXES include NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "${header}.h was not found. Set CUDA_HOME to a CUDA toolkit (12 or later), "
                        "or run `pip install nvidia-cuda-runtime nvidia-cuda-nvrtc`.")
  endif()
  target_include_directories(vicino_outside_headers SYSTEM INTERFACE "${folder}")
endforeach()

unset(folder)
find_path(folder nlohmann/json.hpp HINTS ${hints} PATH_SUFFIXES include NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
if(NOT folder)
  message(FATAL_ERROR "nlohmann/json.hpp was not found. Install nlohmann-json3-dev, "
                      "or run `pip install nlohmann-json`.")
endif()
target_include_directories(vicino_outside_headers SYSTEM INTERFACE "${folder}")
