add_executable(sample_token sample_token.cpp)
target_link_libraries(sample_token PRIVATE kiln::kiln)
