# Stand-ins for the driver and NVRTC. A process runs on them when their folder is on LD_LIBRARY_PATH.
add_library(twin_driver SHARED twin/driver.cc twin/threads.cc)
target_include_directories(twin_driver PRIVATE "${PROJECT_SOURCE_DIR}/src")
set_target_properties(twin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY twin)
add_library(twin_nvrtc SHARED twin/nvrtc.cc)
set_target_properties(twin_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY twin)
target_compile_definitions(
  twin_nvrtc PRIVATE TWIN_COMPILER="${CMAKE_CXX_COMPILER}" TWIN_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}/twin"
                     TWIN_DRIVER="$<TARGET_FILE:twin_driver>" TWIN_KERNELS="${CMAKE_CURRENT_BINARY_DIR}/twin/kernels")

foreach(tool check_layers time_tiles)
  add_executable(${tool} "${PROJECT_SOURCE_DIR}/tools/${tool}.cc")
  set_target_properties(${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  target_link_libraries(${tool} PRIVATE octavo_core CLI11::CLI11)
  # Their time goes to the library, and CLI11 is slow to optimise.
  target_compile_options(${tool} PRIVATE -O0)
  target_link_options(${tool} PRIVATE "LINKER:--gc-sections")
endforeach()

# tests/test_installation.py builds the example as users do. This gives clang-tidy its flags.
add_executable(run_engine EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/examples/cpp/run_engine.cc")
target_link_libraries(run_engine PRIVATE octavo)

add_executable(time_feature "${PROJECT_SOURCE_DIR}/bench/time_feature.cc")
set_target_properties(time_feature PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
target_link_libraries(time_feature PRIVATE octavo)

set(OCTAVO_LIBTORCH "${Python_SITELIB}/torch")
if(EXISTS "${OCTAVO_LIBTORCH}" AND NOT CMAKE_CROSSCOMPILING)
  set(OCTAVO_LIBTORCH "${OCTAVO_LIBTORCH}" CACHE PATH "")
  add_subdirectory("${PROJECT_SOURCE_DIR}/examples/libtorch" libtorch)
  # Torch's headers take minutes to optimise.
  target_compile_options(octavo_torch PUBLIC -O0)
endif()

find_package(GTest REQUIRED)
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
function(add_unit_tests name core)
  add_executable(${name} ${ARGN} ${unit_sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${name} PRIVATE OCTAVO_STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/formats")
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${core} GTest::gtest_main)
endfunction()

add_unit_tests(unit_tests octavo_core)
add_test(NAME Units COMMAND unit_tests)
add_test(NAME InterfaceOnTheGpuTwin COMMAND unit_tests --gtest_filter=Interface.*:Threads.*)
set_tests_properties(InterfaceOnTheGpuTwin PROPERTIES ENVIRONMENT
                     "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:twin_driver>;OCTAVO_NVRTC=")

# The same tests on a core that is compiled again; scripts/sanitize builds and runs them.
foreach(checks address,undefined thread)
  string(REGEX MATCH "^[a-z]+" name ${checks})
  octavo_add_core(core_${name} EXCLUDE_FROM_ALL)
  target_compile_options(core_${name} PUBLIC -O0 -g1 -fsanitize=${checks} -fno-sanitize-recover=all
                         -fno-sanitize=null,vptr -D_GLIBCXX_ASSERTIONS)
  target_link_options(core_${name} PUBLIC -fsanitize=${checks})
  add_unit_tests(unit_tests_${name} core_${name} EXCLUDE_FROM_ALL)
  set_target_properties(core_${name} unit_tests_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

# A weak function in these objects could be linked into code that runs on any processor.
add_test(NAME InstructionSetsShareNoCode
         COMMAND sh -c "! '${CMAKE_NM}' -CA '$<TARGET_FILE:octavo_core>' | grep 'isa_avx.* W '")
