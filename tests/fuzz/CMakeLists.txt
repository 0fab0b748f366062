# With OCTAVO_FUZZ these are libFuzzer programs; see scripts/fuzz. Otherwise they only give clang-tidy its flags.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL harness.cc mutator.cc readers.cc)
set_target_properties(fuzz_targets PROPERTIES UNITY_BUILD ON)
target_include_directories(fuzz_targets PRIVATE "${PROJECT_SOURCE_DIR}/cli")
target_compile_definitions(fuzz_targets PRIVATE OCTAVO_STORED_FORMATS="${PROJECT_SOURCE_DIR}/tests/formats")
target_link_libraries(fuzz_targets PUBLIC octavo_core CLI11::CLI11)

if(OCTAVO_FUZZ)
  add_executable(fuzz "${PROJECT_SOURCE_DIR}/cli/options.cc" "${PROJECT_SOURCE_DIR}/cli/text.cc")
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  # The wrapped names are operator new, plain and aligned.
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address "LINKER:--wrap=_Znwm,--wrap=_ZnwmSt11align_val_t")
endif()
