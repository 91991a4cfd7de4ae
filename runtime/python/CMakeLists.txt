# The wheel holds an installation: kiln/lib, kiln/libexec and kiln/bin, beside the extension.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

kiln_sources(sources .)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(_core PRIVATE kiln)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
# A wheel has no links, so the file takes the name that it is loaded by.
set_target_properties(kiln PROPERTIES VERSION 0)
# The first libstdc++ to be loaded serves the whole process, and the system's may be too old for a framework.
foreach(target kiln _core)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endforeach()
install(TARGETS _core LIBRARY DESTINATION . COMPONENT Runtime)
