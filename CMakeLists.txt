cmake_minimum_required(VERSION 3.22)
project(octavo VERSION 0.1.0 LANGUAGES CXX)

option(OCTAVO_TESTS "Build the C++ tests and developer tools" OFF)
option(OCTAVO_PYTHON "Build the Python extension" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(OCTAVO_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
endif()
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(formats REQUIRED IMPORTED_TARGET libturbojpeg libpng libexif libzip)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
include(cmake/Onnx.cmake)

# Results are the same bits everywhere only if the compiler adds no FMAs of its own.
add_compile_options(-Wall -Wextra -ffp-contract=off -fwrapv -fno-math-errno -fno-trapping-math -fopenmp-simd)

file(GLOB kernel_files CONFIGURE_DEPENDS src/cuda/kernels/*.cuh src/ir/scalar_math.h src/ir/tally.h src/ir/routines.h)
set(loader_files "${PROJECT_SOURCE_DIR}/python/octavo/_batches.py" "${PROJECT_SOURCE_DIR}/python/octavo/_onnx_runtime.py")
set(page_files "${PROJECT_SOURCE_DIR}/src/compare/page.html")
foreach(function kernel_files loader_files page_files)
  add_custom_command(
    OUTPUT ${function}.cc
    COMMAND "${CMAKE_COMMAND}" -DFUNCTION=${function} "-DFILES=${${function}}" -P
            "${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake"
    DEPENDS ${${function}} cmake/EmbedFiles.cmake
    VERBATIM)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/cpu/isa_avx2.cc PROPERTIES COMPILE_OPTIONS "-O3;-mavx2;-mfma")
  set_source_files_properties(
    src/cpu/isa_avx512.cc PROPERTIES COMPILE_OPTIONS
    "-O3;-mfma;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mprefer-vector-width=512")
else()
  list(FILTER sources EXCLUDE REGEX "isa_avx")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(src/cpu/isa_neon.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=armv8.2-a+dotprod")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    add_compile_definitions(_Float16=__fp16)
  endif()
endif()
set_source_files_properties(src/build/inspect.cc PROPERTIES COMPILE_DEFINITIONS OCTAVO_VERSION="${PROJECT_VERSION}")

# Where NVIDIA's Python packages put NVRTC. The loader looks there after LD_LIBRARY_PATH.
set(nvrtc_folders nvidia/cu13/lib nvidia/cuda_nvrtc/lib)
list(TRANSFORM nvrtc_folders PREPEND "${Python_SITELIB}/" OUTPUT_VARIABLE CMAKE_BUILD_RPATH)

# The internals, for the library below and for the tests.
add_library(octavo_core STATIC ${sources} kernel_files.cc loader_files.cc page_files.cc)
target_include_directories(octavo_core PUBLIC include src PRIVATE "${XXHASH_INCLUDE_DIR}")
target_link_libraries(octavo_core PUBLIC octavo_onnx fmt::fmt nlohmann_json::nlohmann_json
                      PRIVATE PkgConfig::formats Threads::Threads ${CMAKE_DL_LIBS})

file(CONFIGURE OUTPUT exports.map CONTENT "{ global: _ZN6octavo*; _ZNK6octavo*; _ZT?N6octavo*; local: *; };")
file(CONFIGURE OUTPUT library.cc CONTENT "")
add_library(octavo SHARED "${PROJECT_BINARY_DIR}/library.cc")
add_library(octavo::octavo ALIAS octavo)
target_compile_features(octavo PUBLIC cxx_std_20)
target_include_directories(octavo PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(octavo PRIVATE -Wl,--whole-archive octavo_core -Wl,--no-whole-archive)
target_link_options(octavo PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map,--gc-sections")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(octavo_cli ${cli_sources})
set_target_properties(octavo_cli PROPERTIES OUTPUT_NAME octavo RUNTIME_OUTPUT_DIRECTORY bin)
target_link_libraries(octavo_cli PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
if(SKBUILD)
  # In a wheel, the program's place relative to the package varies, so it is linked whole.
  target_link_libraries(octavo_cli PRIVATE octavo_core)
  target_link_options(octavo_cli PRIVATE "LINKER:--gc-sections")
else()
  target_link_libraries(octavo_cli PRIVATE octavo)
endif()

if(OCTAVO_PYTHON)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  set_target_properties(octavo_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS octavo EXPORT octavo LIBRARY DESTINATION lib)
  install(TARGETS octavo_cli DESTINATION bin)
  install(DIRECTORY include/octavo DESTINATION include)
  install(EXPORT octavo NAMESPACE octavo:: FILE octavoConfig.cmake DESTINATION lib/cmake/octavo)
endif()

if(OCTAVO_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
