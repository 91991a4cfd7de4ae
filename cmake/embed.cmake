# Script: writes OUTPUT, a C++ source whose FUNCTION returns FILES by their paths from ROOT.
set(entries "")
list(LENGTH FILES count)
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name "${ROOT}" "${file}")
  file(READ "${file}" text)
  # The suffix gives the length. Counting it at compile time would pass Clang's limit on constant evaluation.
  string(APPEND entries "      {\"${name}\", R\"kiln_embedded(${text})kiln_embedded\"sv},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <array>

#include \"runtime/module/source_tree.hpp\"

namespace kiln::core {

std::span<const EmbeddedFile> ${FUNCTION}() {
  using namespace std::string_view_literals;
  static constexpr std::array<EmbeddedFile, ${count}> kFiles{{
${entries}  }};
  return kFiles;
}

}  // namespace kiln::core
")
