# Script: writes OUTPUT, a C++ source whose FUNCTION returns FILES by their paths from ROOT.
set(entries "")
list(LENGTH FILES count)
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name "${ROOT}" "${file}")
  file(READ "${file}" text)
  string(APPEND entries "      {\"${name}\", R\"kiln_embedded(${text})kiln_embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <array>

#include \"runtime/module/source_tree.hpp\"

namespace kiln::core {

std::span<const EmbeddedFile> ${FUNCTION}() {
  static constexpr std::array<EmbeddedFile, ${count}> kFiles{{
${entries}  }};
  return kFiles;
}

}  // namespace kiln::core
")
