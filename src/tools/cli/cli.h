/* What the commands share: their table, their flags, and how they end. */
#ifndef VRK_TOOLS_CLI_CLI_H
#define VRK_TOOLS_CLI_CLI_H

#include "config/settings.h"

enum {
    VRK_EXIT_SUCCESS = 0,
    VRK_EXIT_NEGATIVE = 1,
    VRK_EXIT_BAD_INPUT = 2
};

enum {
    VRK_MOST_FLAGS = 16
};

typedef struct vrk_flag {
    const char *name;
    const char *value_name; /* NULL if it takes no value */
    const char *help;
    char letter; /* of its short form, if it has one */
} vrk_flag;

typedef struct vrk_arguments {
    const char *flags[VRK_MOST_FLAGS]; /* in the command's order: the value, "" or NULL if absent */
    char **operands;
    int operand_count;
} vrk_arguments;

typedef struct vrk_command {
    const char *name;
    const char *operands; /* as the usage line shows them */
    const char *summary;
    int fewest_operands;
    int most_operands;
    bool flags_end_at_operand; /* the rest belongs to another program */
    vrk_flag flags[VRK_MOST_FLAGS];
    int (*run)(const vrk_arguments *arguments);
} vrk_command;

#define VRK_JSON_FLAG                 \
    {                                 \
        "json", NULL, "print JSON", 0 \
    }

/* Reads the flags and operands, or prints help, and runs the command. `argv[0]` is its name. */
int vrk_cli_run(const vrk_command *command, int argc, char **argv);

/* Prints the error draft, and gives VRK_EXIT_BAD_INPUT. */
int vrk_cli_fail(void);

/* Starts on standard output, as JSON if the flag was given. */
vrk_emitter vrk_cli_start_output(const char *json_flag);

/* Gives `exit_status`, unless the output could not be written. */
int vrk_cli_finish_output(vrk_emitter *emitter, int exit_status);

/* Gives VRK_EXIT_SUCCESS, unless what was printed could not be written. */
int vrk_cli_finish_text(void);

/* Prints to standard error. */
extern const vrk_warner vrk_cli_warner;

/* The defaults, then VRAMKEEP_ALLOC_CONF, then `text` if it is not NULL. */
vrk_status vrk_cli_settings(const char *text, const char *origin, vrk_settings *settings);

/* Reads a flag's SIZE, which is more than 0. */
vrk_status vrk_cli_size(const char *text, const char *flag, size_t *bytes);

/* Reads a flag's time, from 10 ms to a day. */
vrk_status vrk_cli_seconds(const char *text, const char *flag, double *seconds);

#endif
