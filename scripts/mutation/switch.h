/* Included by every mutated file. One build holds all mutants, and VRK_MUTANT picks the live one.
 *
 * VRK_MUTANTS_REACHED names a file with a byte for each mutant, which is set when the mutant would
 * have changed a value. The file is mapped, so child processes and crashes are counted too. */
#ifndef VRK_MUTATION_SWITCH_H
#define VRK_MUTATION_SWITCH_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((weak, visibility("hidden"))) long vrk_live_mutant = -1;
__attribute__((weak, visibility("hidden"))) char *vrk_mutants_reached;

__attribute__((constructor(101))) static void vrk_start_mutants(void)
{
    const char *live = getenv("VRK_MUTANT");
    const char *path = getenv("VRK_MUTANTS_REACHED");
    vrk_live_mutant = live ? strtol(live, NULL, 10) : -1;
    if (path && !vrk_mutants_reached) {
        int file = open(path, O_RDWR);
        size_t size = (size_t)lseek(file, 0, SEEK_END);
        vrk_mutants_reached = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (vrk_mutants_reached == MAP_FAILED) {
            abort();
        }
        close(file);
    }
}

static inline bool vrk_mutant(long number, bool mutated, bool original)
{
    if (vrk_mutants_reached && mutated != original && !vrk_mutants_reached[number]) {
        vrk_mutants_reached[number] = 1;
    }
    return number == vrk_live_mutant ? mutated : original;
}

#endif
