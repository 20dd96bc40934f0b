# The classes of ONNX's schema, for protobuf's lite runtime. Debian's own build of them needs the
# full one, which would slow every start of the program.
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf-lite)
find_program(PROTOC_PROGRAM protoc REQUIRED)
find_path(ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/onnx)
file(MAKE_DIRECTORY ${generated})
# Made when configuring, so that clang-tidy finds the header without a build.
execute_process(COMMAND ${PROTOC_PROGRAM} --proto_path=${ONNX_SCHEMA_DIR} --cpp_out=lite:${generated}
                        onnx.proto COMMAND_ERROR_IS_FATAL ANY)
foreach(name onnx.pb.h onnx.pb.cc)
  configure_file(${generated}/${name} ${generated}/stable/${name} COPYONLY)
endforeach()

add_library(onnx_schema STATIC ${generated}/stable/onnx.pb.cc)
target_include_directories(onnx_schema SYSTEM PUBLIC ${generated}/stable)
target_link_libraries(onnx_schema PUBLIC PkgConfig::protobuf)
# Hidden, so that they cannot clash with another version of ONNX in the same process.
set_target_properties(onnx_schema PROPERTIES CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(onnx_schema PRIVATE -O1 -w)
