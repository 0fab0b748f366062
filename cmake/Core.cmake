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

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cc)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER core_sources EXCLUDE REGEX "isa_avx")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_definitions(_Float16=__fp16)
endif()

# Most of a compiler's time goes to templates that the files of a folder share, so each folder is one unit.
foreach(source IN LISTS core_sources)
  if(NOT source MATCHES "/isa_[^/]+$")
    string(REGEX REPLACE ".*/([a-z]+)/[^/]+$" "\\1" folder "${source}")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
  endif()
endforeach()
set(fully_optimised "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:OCTAVO_IS_CHECKED>>>:-O3>")
set_source_files_properties(src/cpu/isa_avx2.cc PROPERTIES COMPILE_OPTIONS "${fully_optimised};-mavx2;-mfma")
set_source_files_properties(
  src/cpu/isa_avx512.cc PROPERTIES COMPILE_OPTIONS
  "${fully_optimised};-mfma;-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mprefer-vector-width=512")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(src/cpu/isa_neon.cc PROPERTIES COMPILE_OPTIONS "-O3;-march=armv8.2-a+dotprod")
endif()

function(octavo_add_core name)
  add_library(${name} STATIC ${ARGN} ${core_sources} $<TARGET_OBJECTS:octavo_embedded>)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_definitions(${name} PRIVATE OCTAVO_VERSION="${PROJECT_VERSION}")
  target_include_directories(${name} PUBLIC include src PRIVATE "${XXHASH_INCLUDE_DIR}")
  target_link_libraries(${name} PUBLIC octavo_onnx fmt::fmt nlohmann_json::nlohmann_json
                        PRIVATE PkgConfig::formats Threads::Threads ${CMAKE_DL_LIBS})
endfunction()
