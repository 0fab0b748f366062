execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN octavo native.cc address_context.cc arrays.cc)
set_target_properties(_native PROPERTIES UNITY_BUILD ON INSTALL_RPATH "$ORIGIN/lib")
target_link_libraries(_native PRIVATE octavo)

if(SKBUILD)
  list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../../" OUTPUT_VARIABLE beside_the_package)
  set_target_properties(octavo PROPERTIES INSTALL_RPATH "${beside_the_package}")
  install(TARGETS _native LIBRARY DESTINATION .)
  install(PROGRAMS launcher.py DESTINATION "${SKBUILD_SCRIPTS_DIR}" RENAME octavo)
  # The terms of the libraries that are compiled in or bundled, where the system has them.
  foreach(package libbz2-1.0 libcli11-dev libexif-dev libfmt-dev libpng-dev libprotobuf-dev libssl3 libturbojpeg0-dev
                  libxxhash-dev libzip-dev nlohmann-json3-dev)
    if(EXISTS "/usr/share/doc/${package}/copyright")
      file(REAL_PATH "/usr/share/doc/${package}/copyright" terms)
      install(FILES "${terms}" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" RENAME ${package})
    endif()
  endforeach()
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
