# Someone else's project. The test copies it out of the checkout, with the README's example.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(KILN_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(kiln GIT_REPOSITORY "${KILN_REPOSITORY}" GIT_TAG main)
  FetchContent_MakeAvailable(kiln)
else()
  find_package(kiln 0.1 REQUIRED)
endif()

add_executable(sample_token sample_token.cpp)
target_link_libraries(sample_token PRIVATE kiln::kiln)
