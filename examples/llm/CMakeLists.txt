find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(llm benchmark.cpp checkpoint.cpp config.cpp engine.cpp main.cpp model.cpp platform.cpp scheduler.cpp weights.cpp)
target_link_libraries(llm PRIVATE kiln::kiln CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)

# Without CUDA's runtime the step is launched kernel by kernel, and without MPI there is one rank.
find_package(CUDAToolkit 12 QUIET)
if(TARGET CUDA::cudart_static)
  target_link_libraries(llm PRIVATE CUDA::cudart_static)
  target_compile_definitions(llm PRIVATE HAS_CUDA)
endif()
if(MPI_C_FOUND)
  target_link_libraries(llm PRIVATE MPI::MPI_C)
  target_compile_definitions(llm PRIVATE HAS_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()
