# Writes `header` to the current build folder. In it, each of the files that follow becomes a string
# in `namespace`, with the file's name less its extension.
function(warploom_embed_text header namespace)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(definitions "")
  foreach(file ${ARGN})
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} text)
    string(REPLACE "#pragma once" "" text "${text}")
    string(APPEND definitions "inline constexpr const char* ${name} = R\"text(${text})text\";\n")
  endforeach()
  file(CONFIGURE OUTPUT ${header} @ONLY CONTENT
       "#pragma once\nnamespace @namespace@ {\n@definitions@}\n")
endfunction()
