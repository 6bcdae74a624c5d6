// Ends a test's program at the first thing that does not hold, with the library's latest error.
#include <clop.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(truth) check((truth), #truth, __LINE__)
#define OK(call) CHECK((call) == CLOP_OK)

static void check(int truth, const char *text, int line) {
    if (!truth) {
        fprintf(stderr, "line %d: %s\nlatest error: %s\n", line, text, clop_last_error());
        exit(1);
    }
}
