// What the test programs share. A check that fails ends one, with the library's latest error.
#include <arpa/inet.h>
#include <clop.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(found, wanted) expect((long long)(found), (long long)(wanted), #found, __LINE__)
#define CHECK(truth) expect((truth) ? 1 : 0, 1, #truth, __LINE__)
// CUDA_SUCCESS and CLOP_OK alike.
#define OK(call) EXPECT(call, 0)

static inline void expect(long long found, long long wanted, const char *what, int line) {
    if (found == wanted) return;
    fprintf(stderr, "line %d: %s is %lld, not %lld\n", line, what, found, wanted);
    fprintf(stderr, "clop's latest error: %s\n", clop_last_error());
    _exit(1); // Not `exit`, which would wait for a GPU's kernels.
}

// Where one of the card's channels listens. They must all be on loopback.
static inline struct sockaddr_in address_of(clop_device *device, size_t channel) {
    const char *spec, *prefix = "\"udp:127.0.0.1:";
    OK(clop_stats_json(device, &spec));
    for (size_t n = 0; n <= channel; n++) spec = strstr(spec, prefix) + strlen(prefix);
    struct sockaddr_in to = {AF_INET, htons((uint16_t)atoi(spec)), {htonl(INADDR_LOOPBACK)}, {0}};
    return to;
}

// Always from the same port.
static inline void send_to(struct sockaddr_in to, const void *payload, size_t length) {
    static int sender = -1;
    if (sender < 0) sender = socket(AF_INET, SOCK_DGRAM, 0);
    EXPECT(sendto(sender, payload, length, 0, (struct sockaddr *)&to, sizeof to), length);
}
