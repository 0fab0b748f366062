# Builds ONNX's C++ library (checker, version converter, function bodies) as `octavo_onnx`.
# Distributions ship one too old, so the sources come from the `onnx` Python package.
set(OCTAVO_ONNX_VERSION 1.24.0)
set(OCTAVO_ONNX_ROOT "" CACHE PATH "A folder that holds the onnx Python package; by default one is found or fetched")

if(NOT OCTAVO_ONNX_ROOT)
  set(root "${CMAKE_BINARY_DIR}/onnx-${OCTAVO_ONNX_VERSION}")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.metadata import distribution as d; print(d('onnx').version, d('onnx').locate_file(''), sep=';')"
    OUTPUT_VARIABLE installed OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(EXISTS "${root}/onnx/checker.cc")
  elseif(installed MATCHES "^${OCTAVO_ONNX_VERSION};(.*)")
    # A copy, so that the rest of site-packages stays off the include path.
    file(COPY "${CMAKE_MATCH_1}/onnx" DESTINATION "${root}" FILES_MATCHING REGEX "\\.(cc|h|proto)$")
  else()
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -m pip install --quiet --no-deps --no-compile --only-binary=:all:
              --target "${root}" "onnx==${OCTAVO_ONNX_VERSION}"
      COMMAND_ERROR_IS_FATAL ANY)
  endif()
  set(OCTAVO_ONNX_ROOT "${root}")
endif()

set(generated "${CMAKE_BINARY_DIR}/onnx-generated")

# Renaming the package keeps our copy apart from any other ONNX in the user's process.
set(messages)
foreach(name onnx-ml onnx-operators-ml onnx-data)
  file(READ "${OCTAVO_ONNX_ROOT}/onnx/${name}.proto" text)
  string(REPLACE "package onnx;" "package octavo_onnx;" text "${text}")
  file(CONFIGURE OUTPUT "${generated}/onnx/${name}.proto" CONTENT "${text}" @ONLY)
  add_custom_command(
    OUTPUT "${generated}/onnx/${name}.pb.cc" "${generated}/onnx/${name}.pb.h"
    COMMAND protobuf::protoc -I "${generated}" --cpp_out "${generated}" "${generated}/onnx/${name}.proto"
    DEPENDS "${generated}/onnx/${name}.proto")
  list(APPEND messages "${generated}/onnx/${name}.pb.cc")
endforeach()

file(GLOB_RECURSE sources "${OCTAVO_ONNX_ROOT}/onnx/*.cc")
list(FILTER sources EXCLUDE REGEX "/onnx/(cpp2py_export\\.cc|test/)")
add_library(octavo_onnx STATIC ${messages} ${sources})
target_include_directories(octavo_onnx SYSTEM PUBLIC "${OCTAVO_ONNX_ROOT}" "${generated}")
target_compile_definitions(octavo_onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=octavo_onnx ONNX_USE_LITE_PROTO=1
                                              __ONNX_NO_DOC_STRINGS)
# Mostly tables of operator schemas: optimising them takes minutes and gains nothing.
target_compile_options(octavo_onnx PRIVATE -O0 -w -ffunction-sections)
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -O2)
# Its files make a few units too, less one whose specialisations must come before their uses.
set_target_properties(octavo_onnx PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP EXPORT_COMPILE_COMMANDS OFF)
foreach(source IN LISTS sources)
  if(source MATCHES "/defs/[a-z_]+/(defs|old|utils)\\.cc$")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  elseif(NOT source MATCHES "tensor_proto_util" AND source MATCHES "/onnx/(common|defs)/[a-z_]+\\.cc$")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP in_${CMAKE_MATCH_1})
  endif()
endforeach()
target_link_libraries(octavo_onnx PUBLIC protobuf::libprotobuf-lite)
