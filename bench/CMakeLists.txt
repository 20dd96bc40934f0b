foreach(program op_times own_transformer)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE warploom::warploom)
endforeach()
