# Defines vicino_cuda_headers: NVIDIA's declarations of the driver and NVRTC. Neither is linked.
# They come from NVIDIA's wheels, if the Python in use has them, or from the toolkit.
set(hints "")
find_package(Python QUIET COMPONENTS Interpreter)
if(Python_FOUND)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys; print(';'.join(sys.path), end='')"
    OUTPUT_VARIABLE package_folders)
  foreach(folder IN LISTS package_folders)
    list(APPEND hints "${folder}/nvidia/cu13" "${folder}/nvidia/cuda_runtime"
         "${folder}/nvidia/cuda_nvrtc")
  endforeach()
endif()

add_library(vicino_cuda_headers INTERFACE)
foreach(header cuda nvrtc)
  unset(folder)
  find_path(folder ${header}.h HINTS ${hints} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
            PATHS /usr/local/cuda PATH_SUFFIXES include NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "${header}.h was not found. Set CUDA_HOME to a CUDA toolkit (12 or later), "
                        "or run `pip install nvidia-cuda-runtime nvidia-cuda-nvrtc`.")
  endif()
  target_include_directories(vicino_cuda_headers SYSTEM INTERFACE "${folder}")
endforeach()
