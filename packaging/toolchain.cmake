# The compilers and libraries that packaging/common.sh names.
if("$ENV{platform}" MATCHES "^windows")
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_RC_COMPILER $ENV{tools}-windres)
  # GCC spills AVX registers to a stack that Windows aligns to only 16 bytes.
  set(flags -Wa,-muse-unaligned-vector-move)
else()
  set(CMAKE_SYSTEM_NAME Linux)
  set(flags "-ffunction-sections -fdata-sections")
  # Each file has a hidden copy of the C++ library, as the system's may be older. The unwinder must
  # be shared, for an exception to pass from one file to another.
  foreach(kind EXE MODULE SHARED)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "-pthread -static-libstdc++ -Wl,--exclude-libs,ALL,--gc-sections,--as-needed")
  endforeach()
endif()
string(REGEX REPLACE ".*-" "" CMAKE_SYSTEM_PROCESSOR "$ENV{platform}")

set(CMAKE_C_COMPILER $ENV{tools}-gcc)
set(CMAKE_CXX_COMPILER $ENV{tools}-g++)
set(CMAKE_C_FLAGS_INIT ${flags})
set(CMAKE_CXX_FLAGS_INIT ${flags})

set(CMAKE_PREFIX_PATH $ENV{prefix})
set(CMAKE_FIND_ROOT_PATH $ENV{prefix} $ENV{cache})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(PKG_CONFIG_ARGN --static)
