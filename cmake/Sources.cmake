# Sets `sources` to the .cpp files in and below these folders, less those for another system.
function(warploom_sources)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${patterns})
  if(WIN32)
    list(FILTER found EXCLUDE REGEX "/posix/[^/]+$")
  else()
    list(FILTER found EXCLUDE REGEX "/windows/[^/]+$")
  endif()
  set(sources ${found} PARENT_SCOPE)
endfunction()

# Most of a file's compile time goes on headers and on templates that its neighbours use too, so the
# files of a folder are compiled in batches. Names in anonymous namespaces must so differ within a
# folder. The sanitizers' build compiles each file alone, which finds missing includes.
function(warploom_unity target)
  if(NOT WARPLOOM_UNITY)
    return()
  endif()
  set(batch_size 12)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # Highway includes each of these again for every instruction set.
  list(FILTER sources EXCLUDE REGEX "/simd/")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" folder)
    math(EXPR count_${folder} "0${count_${folder}} + 1")
    math(EXPR batch "(${count_${folder}} - 1) / ${batch_size}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}${batch})
  endforeach()
endfunction()
