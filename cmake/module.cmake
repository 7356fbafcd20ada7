# ferry_add_module(TARGET NAME FOLDER SOURCE...) builds FOLDER/NAME.so for a worker to load.
# A module takes ferry's headers and links nothing.
function(ferry_add_module target name folder)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${folder}
    C_VISIBILITY_PRESET hidden)
endfunction()
