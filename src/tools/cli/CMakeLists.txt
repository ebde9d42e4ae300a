# Each file commands/NAME.c defines vrk_NAME_command.
file(GLOB commands CONFIGURE_DEPENDS commands/*.c)
set(command_list ${commands})
list(TRANSFORM command_list REPLACE "^.*/(.*)\\.c$" "X(\\1)")
list(JOIN command_list " " command_list)
file(CONFIGURE OUTPUT command_list.h CONTENT "#define COMMANDS(X) ${command_list}\n")

add_executable(vramkeep_command main.c cli.c recordings.c ${commands})
target_include_directories(vramkeep_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(vramkeep_command PRIVATE vrk_analysis
  $<TARGET_NAME_IF_EXISTS:vrk_monitor> $<TARGET_NAME_IF_EXISTS:vrk_doctor>)
set_target_properties(vramkeep_command PROPERTIES
  OUTPUT_NAME vramkeep RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
