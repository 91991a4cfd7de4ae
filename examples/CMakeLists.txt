foreach(example sample_token smooth_sphere)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE kiln::kiln)
endforeach()
