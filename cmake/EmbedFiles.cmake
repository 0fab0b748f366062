# Script mode: writes OUTPUT, a C++ file that holds the text of each of FILES for NVRTC.
set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"cuda/compiler.h\"
std::span<const octavo::cuda::EmbeddedFile> octavo::cuda::kernel_files() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
