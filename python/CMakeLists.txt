execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN octavo native.cc address_context.cc arrays.cc)
target_link_libraries(_native PRIVATE octavo)

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")
  list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../" OUTPUT_VARIABLE from_library)
  list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/"
       OUTPUT_VARIABLE from_program)
  set_target_properties(octavo PROPERTIES INSTALL_RPATH "${from_library}")
  set_target_properties(octavo_cli PROPERTIES INSTALL_RPATH "${from_program}")
  install(TARGETS _native octavo LIBRARY DESTINATION octavo)
  install(TARGETS octavo_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  # Makes <build>/python importable as it stands.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY octavo)
  file(GLOB modules CONFIGURE_DEPENDS octavo/*.py octavo/compat octavo/torch)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/octavo")
  foreach(module IN LISTS modules)
    cmake_path(GET module FILENAME name)
    file(CREATE_LINK "${module}" "${CMAKE_CURRENT_BINARY_DIR}/octavo/${name}" SYMBOLIC)
  endforeach()
  # As pyproject.toml has it, for torch.compile.
  set(metadata "${CMAKE_CURRENT_BINARY_DIR}/octavo-${PROJECT_VERSION}.dist-info")
  file(CONFIGURE OUTPUT "${metadata}/METADATA" CONTENT "Metadata-Version: 2.1\nName: octavo\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT "${metadata}/entry_points.txt" CONTENT "[torch_dynamo_backends]\noctavo = octavo.torch:backend\n")
endif()
