find_package(GTest REQUIRED)
include(GoogleTest)

file(RELATIVE_PATH source_from_build "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
add_library(kiln_test_support STATIC support/support.cpp)
target_compile_definitions(kiln_test_support PRIVATE KILN_SOURCE_FROM_BUILD="${source_from_build}")
target_link_libraries(kiln_test_support PUBLIC kiln_tools GTest::gmock GTest::gtest)
# Tests spend their time in kernels and compilers, so optimising them would only slow the build.
target_compile_options(kiln_test_support PUBLIC -O1)

add_library(stand_in_cuda SHARED stand_in/stand_in.cpp)
target_include_directories(stand_in_cuda PRIVATE "${PROJECT_SOURCE_DIR}")
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stand_in")

function(kiln_add_tests label)
  add_executable(kiln-test-${label} ${ARGN})
  target_link_libraries(kiln-test-${label} PRIVATE kiln kiln_test_support GTest::gtest_main)
  add_dependencies(kiln-test-${label} kiln_cli stand_in_cuda)
  gtest_discover_tests(kiln-test-${label} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${label} TIMEOUT 600)
endfunction()

# Kernels, run on every device there is.
kiln_sources(sources kernels)
kiln_add_tests(kernels ${sources})
kiln_sources(sources device)
kiln_add_tests(devices ${sources})

# Host code, which needs no GPU.
kiln_sources(sources base cache module compile dispatch api tools)
kiln_add_tests(host ${sources} api/from_c.c)
add_dependencies(kiln-test-host kiln-demo sample_token)
find_path(KILN_CUDA_INCLUDE cudaTypedefs.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(KILN_CUDA_INCLUDE)
  target_include_directories(kiln-test-host SYSTEM PRIVATE "${KILN_CUDA_INCLUDE}")
endif()

# Linking the stand-in makes it the libcuda.so.1 that Kiln finds. An RPATH outranks LD_LIBRARY_PATH; a RUNPATH does not.
kiln_add_tests(driver stand_in/cuda_calls_test.cpp)
target_link_libraries(kiln-test-driver PRIVATE stand_in_cuda)
target_link_options(kiln-test-driver PRIVATE LINKER:--disable-new-dtags)
if(KILN_SANITIZE)
  target_compile_definitions(kiln-test-driver PRIVATE KILN_SANITIZED)
endif()
