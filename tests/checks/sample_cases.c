/* Two lists of one case each. The variables FIRST and SECOND say how they end. */
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static void end_as_told(const char *variable)
{
    const char *how = getenv(variable);
    if (!how || strcmp(how, "skip") == 0) {
        skip();
    } else if (strcmp(how, "abort") == 0) {
        abort();
    } else {
        assert_string_equal(how, "pass");
    }
}

TEST(first)
{
    end_as_told("FIRST");
}

TEST(second)
{
    end_as_told("SECOND");
}

int main(void)
{
    const struct CMUnitTest some[] = {cmocka_unit_test(first)};
    const struct CMUnitTest others[] = {cmocka_unit_test(second)};
    int failed = run_isolated(some);
    return failed | run_isolated(others);
}
