# Examples see only the public headers, as a program of your own would.
add_executable(classify_image classify_image.cpp)
target_link_libraries(classify_image PRIVATE warploom::warploom)
