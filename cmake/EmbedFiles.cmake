# Script mode: writes FUNCTION.cc, which defines that function of base/embedded.h to give the text of each of FILES.
set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${FUNCTION}.cc" "#include \"base/embedded.h\"
std::span<const octavo::EmbeddedFile> octavo::${FUNCTION}() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
