find_package(CLI11 REQUIRED)

kiln_sources(sources common)
add_library(kiln_tools STATIC ${sources})
target_link_libraries(kiln_tools PUBLIC kiln_core)

kiln_sources(sources cli)
add_executable(kiln_cli ${sources})
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln)
target_compile_definitions(kiln_cli PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_cli PRIVATE kiln_tools CLI11::CLI11)
kiln_embed(kiln_cli embedded_floor "${CMAKE_CURRENT_SOURCE_DIR}/cli/floor" *.json *.cu)
add_dependencies(kiln_cli kiln)

if(KILN_TESTS)
  add_executable(kiln-demo demo/demo.cpp)
  target_link_libraries(kiln-demo PRIVATE kiln kiln_tools)
endif()
