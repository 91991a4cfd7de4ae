find_package(GTest REQUIRED)
include(GoogleTest)

file(RELATIVE_PATH source_from_build "${PROJECT_BINARY_DIR}" "${PROJECT_SOURCE_DIR}")
add_library(kiln_test_support STATIC)
kiln_add_unit(kiln_test_support tests/support EXCEPT real_devices.cpp OPTIONS ${KILN_COLD})
target_compile_definitions(kiln_test_support PRIVATE KILN_SOURCE_FROM_BUILD="${source_from_build}")
target_link_libraries(kiln_test_support PUBLIC kiln kiln_tools GTest::gmock GTest::gtest)
# Tests spend their time in kernels and compilers, so optimising them would only slow the build.
target_compile_options(kiln_test_support INTERFACE -O0)

function(kiln_add_stand_in name file_name version)
  add_library(stand_in_${name} SHARED stand_in/${name}.cpp)
  target_include_directories(stand_in_${name} PRIVATE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/runtime/include")
  target_compile_options(stand_in_${name} PRIVATE ${KILN_COLD})
  target_link_libraries(stand_in_${name} PUBLIC ${ARGN})
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${file_name} SOVERSION ${version} CXX_VISIBILITY_PRESET default
                                                    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stand_in")
endfunction()

add_library(inject MODULE faults/inject.cpp)
target_compile_options(inject PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE)
set_target_properties(inject PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stand_in")

kiln_add_stand_in(profiler profiler 1)
target_compile_options(stand_in_profiler PRIVATE -fno-sanitize=all)
kiln_add_stand_in(machine stand_in_machine 1)
kiln_add_stand_in(cuda cuda 1 stand_in_machine)
kiln_add_stand_in(hip amdhip64 6 stand_in_machine)
kiln_add_stand_in(lt cublasLt 13 stand_in_machine)
target_link_libraries(stand_in_lt PRIVATE kiln_tools)
add_custom_command(TARGET stand_in_lt POST_BUILD WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/stand_in"
                   COMMAND "${CMAKE_COMMAND}" -E create_symlink libcublasLt.so.13 libhipblaslt.so.0)

kiln_add_stand_in(nccl nccl 2 stand_in_cuda stand_in_hip)

function(kiln_add_tests label)
  add_executable(kiln-test-${label} ${ARGN})
  target_link_libraries(kiln-test-${label} PRIVATE kiln kiln_test_support GTest::gtest_main)
  add_dependencies(kiln-test-${label} kiln_cli stand_in_cuda stand_in_hip)
  gtest_discover_tests(kiln-test-${label} TEST_PREFIX ${label}. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES LABELS ${label} TIMEOUT 600)
endfunction()

# What every back end must pass. Both the machine's devices and the stand-in drivers run it.
add_library(kiln_conformance OBJECT)
kiln_add_unit(kiln_conformance tests/conformance)
target_link_libraries(kiln_conformance PRIVATE kiln_test_support)

add_library(kiln_real_devices OBJECT support/real_devices.cpp)
target_link_libraries(kiln_real_devices PRIVATE kiln_test_support)

# Kernels, run on every device there is. Their references in f64 are worth optimising.
kiln_add_tests(kernels $<TARGET_OBJECTS:kiln_real_devices>)
kiln_add_unit(kiln-test-kernels tests/kernels OPTIONS -Og)
kiln_add_unit(kiln-test-kernels tests/kernels/experts OPTIONS -Og)
kiln_add_tests(devices $<TARGET_OBJECTS:kiln_real_devices> $<TARGET_OBJECTS:kiln_conformance>)
kiln_add_unit(kiln-test-devices tests/device)

# Several ranks, as processes or as threads.
kiln_add_tests(collectives)
kiln_add_unit(kiln-test-collectives tests/collectives)

# Host code, which needs no GPU.
kiln_add_tests(host api/from_c.c compile/vendor_headers_test.cpp)
kiln_add_unit(kiln-test-host tests/module tests/base tests/compile tests/dispatch tests/cache EXCEPT vendor_headers_test.cpp)
kiln_add_unit(kiln-test-host tests/api tests/tools)
add_dependencies(kiln-test-host kiln-demo sample_token smooth_sphere)
find_path(KILN_CUDA_INCLUDE cudaTypedefs.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(KILN_HIP_INCLUDE hip/hiprtc.h HINTS ENV ROCM_PATH ENV HIP_PATH /opt/rocm PATH_SUFFIXES include)
find_path(KILN_COMGR_INCLUDE amd_comgr/amd_comgr.h
          HINTS ENV ROCM_PATH /opt/rocm "${PROJECT_SOURCE_DIR}/build/hiprtc" PATH_SUFFIXES include)
foreach(headers KILN_CUDA_INCLUDE KILN_HIP_INCLUDE KILN_COMGR_INCLUDE)
  if(${headers})
    set_property(SOURCE compile/vendor_headers_test.cpp APPEND PROPERTY COMPILE_OPTIONS "-idirafter${${headers}}")
  endif()
endforeach()

# These are long, and their cost starts them first.
function(kiln_add_script_test label name script)
  add_test(NAME ${label}.${name} COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/${label}/${script}_test.py" -v ${ARGN})
  set_tests_properties(${label}.${name} PROPERTIES LABELS ${label} TIMEOUT 1800 SKIP_RETURN_CODE 77 COST 100
                       ENVIRONMENT "KILN_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/support")
endfunction()

# Real schedulers, on loopback.
kiln_add_script_test(cluster kubernetes kubernetes)
kiln_add_script_test(cluster slurm slurm)

# Kiln as another project meets it.
kiln_add_script_test(package installed install Installed)
kiln_add_script_test(package fetched install Fetched)
kiln_add_script_test(package wheel wheel)
kiln_add_script_test(package folders folders)

kiln_add_script_test(docs samples samples)
kiln_add_script_test(tools skips skips)

# Real processes, with I/O errors injected.
kiln_add_tests(faults)
kiln_add_unit(kiln-test-faults tests/faults EXCEPT inject.cpp)
add_dependencies(kiln-test-faults inject stand_in_profiler)

add_library(kiln_fuzz_targets OBJECT fuzz/fuzz.cpp)
target_link_libraries(kiln_fuzz_targets PUBLIC kiln_tools)
target_compile_options(kiln_fuzz_targets PRIVATE -O0 ${KILN_FUZZED})
if(KILN_FUZZ)
  add_executable(kiln-fuzz)
  target_link_libraries(kiln-fuzz PRIVATE kiln_fuzz_targets)
  target_link_options(kiln-fuzz PRIVATE -fsanitize=fuzzer)
endif()

# Linking the stand-ins makes them the drivers that Kiln finds. An RPATH outranks LD_LIBRARY_PATH; a RUNPATH does not.
kiln_add_tests(driver stand_in/calls_test.cpp stand_in/libraries_test.cpp stand_in/twins.cpp
               $<TARGET_OBJECTS:kiln_conformance>)
add_dependencies(kiln-test-driver stand_in_lt)
kiln_add_tests(collectives-driver stand_in/nccl_test.cpp)
target_link_libraries(kiln-test-collectives-driver PRIVATE stand_in_nccl)
foreach(tests kiln-test-driver kiln-test-collectives-driver)
  target_link_libraries(${tests} PRIVATE stand_in_cuda stand_in_hip)
  target_link_options(${tests} PRIVATE LINKER:--disable-new-dtags)
endforeach()
if(KILN_SANITIZE)
  target_compile_definitions(kiln-test-driver PRIVATE KILN_SANITIZED)
  target_compile_definitions(kiln_conformance PRIVATE KILN_SANITIZED)
endif()

set_source_files_properties(api/from_c.c PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
kiln_share_headers(kiln_test_headers HEADERS <gmock/gmock.h> <gtest/gtest.h> LIBRARIES GTest::gmock
                   TARGETS kiln_test_support kiln_conformance kiln_real_devices kiln-test-devices kiln-test-collectives
                           kiln-test-host kiln-test-faults kiln-test-driver kiln-test-collectives-driver)
