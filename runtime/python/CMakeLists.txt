# The wheel holds an installation: kiln/lib, kiln/libexec and kiln/bin, beside the extension.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

# Distributions' dlpack.h is older than the exchange API.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0])"
                OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# XLA refuses a handler that was built with newer headers than its own, and jaxlib is a large download. So it is no
# requirement of the build, which takes the headers from the environment that it installs into.
find_path(KILN_XLA_INCLUDE xla/ffi/api/ffi.h HINTS "${Python_SITEARCH}/jaxlib/include" NO_DEFAULT_PATH
          DOC "The folder that jax.ffi.include_dir() names")

nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS)
if(KILN_XLA_INCLUDE)
  kiln_add_unit(_core runtime/python)
  target_include_directories(_core SYSTEM PRIVATE "${KILN_XLA_INCLUDE}")
  target_compile_definitions(_core PRIVATE KILN_HAS_XLA)
else()
  message(STATUS "jaxlib is not installed, so this build has no kiln.jax")
  kiln_add_unit(_core runtime/python EXCEPT xla.cpp xla_target.cpp)
endif()
target_include_directories(_core SYSTEM PRIVATE "${tvm_ffi}/include")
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
