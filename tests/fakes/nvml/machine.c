#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USUAL_GPU                                                                       \
    "gpu total=80G, util=0, temp=35, slowdown=89, power=60, limit=400, ecc=0; process " \
    "pid=self, bytes=512M;"

static _Noreturn void refuse(const char *text)
{
    fprintf(stderr, "fake NVML: cannot read \"%s\"\n", text);
    abort();
}

static long long read_number(const char *text)
{
    if (strcmp(text, "self") == 0) {
        return getpid();
    }
    static const char units[] = "KMGT";
    char *end;
    long long number = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (end == text || (*end && !unit)) {
        refuse(text);
    }
    return unit ? number << 10 * (unit - units + 1) : number;
}

static void read_pair(record *into, char *pair)
{
    const char *key = strsep(&pair, "=");
    if (!pair) {
        refuse(key);
    }
#define READ_NUMBER(name)               \
    if (strcmp(key, #name) == 0) {      \
        into->name = read_number(pair); \
        return;                         \
    }
    NUMBERS(READ_NUMBER)
    if (strcmp(key, "name") != 0 && strcmp(key, "uuid") != 0) {
        refuse(key);
    }
    snprintf(*key == 'n' ? into->name : into->uuid, sizeof into->name, "%s", pair);
}

static void write_uuid(record *device, unsigned place)
{
    char *end = stpcpy(device->uuid, device->kind == MIG ? "MIG" : "GPU");
    for (unsigned i = 0; i < 16; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += snprintf(end, 4, "%s%02x", starts_group ? "-" : "", (0xA0 + place + 17 * i) & 0xff);
    }
}

static record read_record(char *line, unsigned *devices)
{
    static const char *const kinds[] = {"driver", "gpu", "mig", "process"};
    const char *word = strsep(&line, " ");
#define LEAVE_OUT(key) .key = ABSENT,
    record made = {.name = "Fake GPU", NUMBERS(LEAVE_OUT)};
    while (strcmp(word, kinds[made.kind]) != 0) {
        if (made.kind++ == PROCESS) {
            refuse(word);
        }
    }
    if (made.kind == GPU || made.kind == MIG) {
        write_uuid(&made, (*devices)++);
    }
    for (char *pair; (pair = strsep(&line, ","));) {
        read_pair(&made, pair + strspn(pair, " "));
    }
    return made;
}

static char *read_description(void)
{
    const char *given = getenv("FAKE_NVML");
    if (!given || *given != '@') {
        return strdup(given ? given : USUAL_GPU USUAL_GPU);
    }
    FILE *file = fopen(given + 1, "r");
    char *text = NULL;
    size_t capacity = 0;
    if (!file || getdelim(&text, &capacity, '\0', file) < 0) {
        refuse(given);
    }
    fclose(file);
    return text;
}

void read_machine(machine *described)
{
    char *text = read_description();
    char *rest = text;
    unsigned devices = 0;
    described->count = 0;
    for (char *line; (line = strsep(&rest, ";\n"));) {
        line += strspn(line, " ");
        if (described->count == MOST_RECORDS) {
            refuse(line);
        }
        if (*line) {
            described->records[described->count++] = read_record(line, &devices);
        }
    }
    free(text);
}
