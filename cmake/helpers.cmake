# Compiles the files under ROOT that match the patterns into TARGET, behind kiln::core::FUNCTION().
function(kiln_embed target function root)
  list(TRANSFORM ARGN PREPEND "${root}/" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${patterns})
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp")
  set(script "${PROJECT_SOURCE_DIR}/cmake/embed.cmake")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${output}" "-DFUNCTION=${function}" "-DROOT=${root}" "-DFILES=${files}" -P "${script}"
    DEPENDS ${files} "${script}"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}")
  set_source_files_properties("${output}" PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
endfunction()

# Adds the .cpp files of the folders to TARGET as one translation unit, since files spend most of their time on the
# headers that they share. Names must therefore be unique among them. Folders are given from the project's root, and
# EXCEPT names files to leave out. OPTIONS are for the compiler.
function(kiln_add_unit target first_folder)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" "EXCEPT;OPTIONS")
  set(text "")
  foreach(folder ${first_folder} ${given_UNPARSED_ARGUMENTS})
    file(GLOB names RELATIVE "${PROJECT_SOURCE_DIR}/${folder}" CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
    foreach(name IN LISTS names)
      if(NOT name IN_LIST given_EXCEPT)
        string(APPEND text "#include \"${folder}/${name}\"\n")
      endif()
    endforeach()
  endforeach()
  string(REPLACE / - name "${first_folder}")
  set(unit "${PROJECT_BINARY_DIR}/units/${name}.cpp")
  file(CONFIGURE OUTPUT "${unit}" CONTENT "${text}" @ONLY)
  target_sources(${target} PRIVATE "${unit}")
  set_source_files_properties("${unit}" PROPERTIES COMPILE_OPTIONS "${given_OPTIONS}")
endfunction()

# Parsing headers takes half the time of an unoptimised build, so there the TARGETS share the HEADERS, precompiled once
# as NAME with the flags of the LIBRARIES. An optimised build has too many sets of flags for that, and GCC gains nothing.
function(kiln_share_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "HEADERS;LIBRARIES;TARGETS")
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    return()
  endif()
  if(NOT TARGET ${name})
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/units/${name}.cpp" CONTENT "")
    add_library(${name} OBJECT "${PROJECT_BINARY_DIR}/units/${name}.cpp")
    target_link_libraries(${name} PRIVATE kiln_dependencies ${given_LIBRARIES})
    target_precompile_headers(${name} PRIVATE "${PROJECT_SOURCE_DIR}/cmake/precompiled.hpp" ${given_HEADERS})
  endif()
  foreach(target IN LISTS given_TARGETS)
    # Programs would otherwise have -fPIE, which does not go with a library's headers.
    target_compile_options(${target} PRIVATE -fPIC)
    target_precompile_headers(${target} REUSE_FROM ${name})
  endforeach()
endfunction()
