# The target octavo::torch, for add_subdirectory. It is built from source, since libtorch has no stable ABI.
cmake_minimum_required(VERSION 3.22)
project(octavo_torch LANGUAGES CXX)

if(NOT TARGET octavo::octavo)
  find_package(octavo REQUIRED)
endif()

set(OCTAVO_LIBTORCH "" CACHE PATH "libtorch's folder; by default that of Python's torch")
if(NOT OCTAVO_LIBTORCH)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(OCTAVO_LIBTORCH "${Python_SITELIB}/torch")
endif()
# Torch's own CMake package would ask for a CUDA toolkit.
foreach(name c10 torch_cpu)
  find_library(${name}_library ${name} PATHS "${OCTAVO_LIBTORCH}/lib" NO_DEFAULT_PATH REQUIRED)
endforeach()
find_library(torch_cuda_library torch_cuda PATHS "${OCTAVO_LIBTORCH}/lib" NO_DEFAULT_PATH)

add_library(octavo_torch SHARED octavo_torch.cc)
add_library(octavo::torch ALIAS octavo_torch)
target_compile_features(octavo_torch PUBLIC cxx_std_20)
target_include_directories(octavo_torch PUBLIC .)
target_include_directories(octavo_torch SYSTEM PUBLIC "${OCTAVO_LIBTORCH}/include" "${OCTAVO_LIBTORCH}/include/torch/csrc/api/include")
target_link_libraries(octavo_torch PUBLIC "${torch_cpu_library}" "${c10_library}" PRIVATE octavo::octavo)
# Linkers drop a library whose names a program never uses, and its operators with it.
target_link_options(octavo_torch INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:octavo_torch>,--pop-state")
if(torch_cuda_library)
  target_link_libraries(octavo_torch PRIVATE "-Wl,--push-state,--no-as-needed,${torch_cuda_library},--pop-state")
endif()
