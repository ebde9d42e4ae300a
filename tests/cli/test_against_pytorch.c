/* Replay against what PyTorch 2.10's real allocator did on the shared traces. */
#include "support/check.h"
#include "support/command.h"

#include <stdlib.h>
#include <string.h>

typedef struct row {
    char trace[96];
    char config[64];
    long long figures[5];
} row;

enum {
    RESERVED = 3,
    ALLOCS = 4
};

static const char *const keys[] = {"events", "peak_requested_bytes", "peak_allocated_bytes",
                                   "peak_reserved_bytes", "driver_allocs"};

static bool read_row(FILE *table, row *read)
{
    char line[512];
    if (!fgets(line, sizeof line, table)) {
        return false;
    }
    snprintf(read->trace, sizeof read->trace, "traces/%s.trace", strtok(line, "\t"));
    snprintf(read->config, sizeof read->config, "%s", strtok(NULL, "\t"));
    for (size_t i = 0; i < VRK_COUNT(keys); i++) {
        read->figures[i] = strtoll(strtok(NULL, "\t"), NULL, 10);
    }
    return true;
}

static void assert_matches(const row *expected, const char *settings)
{
    const command_result *run =
        run_vramkeep("replay", shared_path(expected->trace), "--conf", settings, "--json");
    for (size_t i = 0; i < VRK_COUNT(keys); i++) {
        if (json_count(run->json, keys[i]) != expected->figures[i]) {
            fail_msg("%s with \"%s\": %s is %lld, not %lld", expected->trace, settings, keys[i],
                     json_count(run->json, keys[i]), expected->figures[i]);
        }
    }
}

TEST(every_row_matches_exactly)
{
    FILE *table = fopen(shared_path("traces/pytorch-2.10.tsv"), "r");
    assert_non_null(table);
    int compared = 0;
    for (row expected; read_row(table, &expected);) {
        if (!strcmp(expected.config, "max_split_size_mb:128")) {
            assert_matches(&expected, "compat:pytorch,max_split_size_mb:128");
            compared++;
        } else if (!strcmp(expected.config, "expandable_segments:True")) {
            assert_matches(&expected, "compat:pytorch,expandable_segments:True");
            compared++;
        } else if (!strcmp(expected.config, "default")) {
            assert_matches(&expected, "compat:pytorch");
            if (!strstr(expected.trace, "multistream")) {
                assert_matches(&expected, "");
            }
            compared++;
        }
    }
    fclose(table);
    assert_true(compared >= 51);
}

TEST(expandable_segments_reserve_no_more_with_at_most_twice_the_pages)
{
    FILE *table = fopen(shared_path("traces/pytorch-2.10.tsv"), "r");
    assert_non_null(table);
    /* Products of ratios to PyTorch's figures, which compare as geometric means do. */
    double reserved = 1;
    double halved_pages = 1;
    for (row theirs; read_row(table, &theirs);) {
        if (strcmp(theirs.config, "expandable_segments:True") != 0) {
            continue;
        }
        const json_t *ours =
            run_vramkeep("replay", shared_path(theirs.trace), "--conf", theirs.config, "--json")
                ->json;
        double ratio = (double)json_count(ours, keys[RESERVED]) / (double)theirs.figures[RESERVED];
        if (strstr(theirs.trace, "multistream")) {
            assert_true(ratio <= 1);
        } else {
            reserved *= ratio;
        }
        halved_pages *= (double)json_count(ours, keys[ALLOCS]) / 2 / (double)theirs.figures[ALLOCS];
    }
    fclose(table);
    assert_true(reserved < 1);
    assert_true(halved_pages < 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_matches_exactly),
        cmocka_unit_test(expandable_segments_reserve_no_more_with_at_most_twice_the_pages),
    };
    return run_isolated(tests);
}
