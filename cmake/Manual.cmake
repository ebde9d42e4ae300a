# A script that writes the man page from the command's own help, so that the two cannot differ.
# It takes COMMAND, VERSION, TEMPLATE and OUTPUT.

# What the command prints, made safe for roff.
function(ask result)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=VRAMKEEP_ALLOC_CONF ${COMMAND} ${ARGN}
    OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

ask(overview --help)
string(REGEX MATCHALL "\n  [a-z]+" names "${overview}")
foreach(name ${names})
  string(STRIP "${name}" name)
  ask(help ${name} --help)
  string(REGEX REPLACE "^usage: ([^\n]*)\n\n" ".SS \\1\n" help "${help}")
  # A flag and its value's name, then its help.
  string(REGEX REPLACE "\n+  ((\\\\-., )?\\\\-[^ ]+( [^ ]+)?) +" "\n.TP\n.B \\1\n" help "${help}")
  string(REGEX REPLACE "\n\n+" "\n" help "${help}")
  string(APPEND COMMANDS "${help}")
endforeach()
string(STRIP "${COMMANDS}" COMMANDS)
ask(SETTINGS config)
string(STRIP "${SETTINGS}" SETTINGS)
configure_file(${TEMPLATE} ${OUTPUT} @ONLY)
file(TOUCH ${OUTPUT})
