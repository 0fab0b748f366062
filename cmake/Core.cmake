# The internals as a static library, for the shared one, the tests and the tools.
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
add_library(octavo_embedded OBJECT kernel_files.cc loader_files.cc page_files.cc)
target_include_directories(octavo_embedded PRIVATE src)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(vector_sources src/cpu/isa_avx2.cc src/cpu/isa_avx512.cc)
  set_source_files_properties(src/cpu/isa_avx2.cc PROPERTIES COMPILE_OPTIONS "-O3;-mavx2;-mfma")
  set_source_files_properties(
    src/cpu/isa_avx512.cc PROPERTIES COMPILE_OPTIONS
    "-O3;-mfma;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mprefer-vector-width=512")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(src/cpu/isa_neon.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=armv8.2-a+dotprod")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    add_compile_definitions(_Float16=__fp16)
  endif()
endif()
# Apart, since they are safe to link only once their inline functions are optimised away.
add_library(octavo_vectors OBJECT ${vector_sources} src/cpu/isa_neon.cc)
target_include_directories(octavo_vectors PRIVATE include src)
target_link_libraries(octavo_vectors PRIVATE fmt::fmt)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/isa_(avx|neon)[^/]*$")

function(octavo_add_core name)
  add_library(${name} STATIC ${ARGN} ${core_sources} $<TARGET_OBJECTS:octavo_embedded> $<TARGET_OBJECTS:octavo_vectors>)
  # Most of a compiler's time goes to templates that the files of a folder share, so each folder is one unit.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS core_sources)
    string(REGEX REPLACE ".*/([a-z]+)/[^/]+$" "\\1" folder "${source}")
    if(NOT source MATCHES "/isa_[^/]+$")
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
    endif()
  endforeach()
  target_compile_definitions(${name} PRIVATE OCTAVO_VERSION="${PROJECT_VERSION}")
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src"
                             PRIVATE "${XXHASH_INCLUDE_DIR}")
  target_link_libraries(${name} PUBLIC octavo_onnx fmt::fmt nlohmann_json::nlohmann_json
                        PRIVATE PkgConfig::formats Threads::Threads ${CMAKE_DL_LIBS})
endfunction()
