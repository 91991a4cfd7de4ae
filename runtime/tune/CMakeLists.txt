add_library(kiln_tune STATIC)
kiln_add_unit(kiln_tune runtime/measure OPTIONS ${KILN_COLD})
kiln_add_unit(kiln_tune runtime/tune OPTIONS ${KILN_COLD} ${KILN_FUZZED})
target_link_libraries(kiln_tune PUBLIC kiln_core)
kiln_embed(kiln_tune embedded_probes "${PROJECT_SOURCE_DIR}/runtime/measure/probes" *.json *.cu)

add_executable(kiln-worker-tune worker/main.cpp)
target_link_libraries(kiln-worker-tune PRIVATE kiln_tune)
set_target_properties(kiln-worker-tune PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec/kiln")
