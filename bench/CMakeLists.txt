add_executable(own_transformer own_transformer.cpp)
target_link_libraries(own_transformer PRIVATE warploom::warploom)
