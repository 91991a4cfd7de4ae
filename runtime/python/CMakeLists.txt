# The wheel holds an installation: kiln/lib, kiln/libexec and kiln/bin, beside the extension.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS)
kiln_add_unit(_core runtime/python)
# Distributions have none of XLA's headers, and their dlpack.h is older than the exchange API.
foreach(package tvm_ffi jaxlib)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; s = u.find_spec('${package}'); print(s.submodule_search_locations[0] if s else '')"
                  OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  if(NOT folder)
    message(FATAL_ERROR "Python has no ${package}, whose headers this needs. Install what pyproject.toml requires for a build.")
  endif()
  target_include_directories(_core SYSTEM PRIVATE "${folder}/include")
endforeach()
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
