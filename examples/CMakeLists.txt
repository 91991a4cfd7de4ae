add_compile_options(${KILN_COLD})

foreach(example sample_token smooth_sphere)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE kiln::kiln)
endforeach()

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(tensor_parallel tensor_parallel.cpp)
  target_link_libraries(tensor_parallel PRIVATE kiln::kiln MPI::MPI_C)
  target_compile_definitions(tensor_parallel PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

add_subdirectory(llm)
