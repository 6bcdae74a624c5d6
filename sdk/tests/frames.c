// Reads a frame of three slots of two bytes, and its details, from a card on loopback.
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <clop.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_config config = {.struct_size = 112, .buffers = 4, .size = 256, .flags = CLOP_DETAILS};
    const char *json, *prefix = "\"udp:127.0.0.1:";
    OK(clop_open(NULL, &device));
    OK(clop_register(device, &config, &ring));
    OK(clop_stats_json(device, &json));
    uint16_t port = (uint16_t)atoi(strstr(json, prefix) + strlen(prefix));
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port)};
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int sender = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(sendto(sender, "\7\2yz", 4, 0, (struct sockaddr *)&to, sizeof to) == 4);
    CHECK(sendto(sender, "\7\0ab", 4, 0, (struct sockaddr *)&to, sizeof to) == 4);

    clop_event event = {.struct_size = 136};
    clop_frame frame = {.struct_size = 56};
    OK(clop_wait(ring, CLOP_FOREVER, &event));
    OK(clop_read_frame(event.data, event.bytes, &frame));
    CHECK(frame.key == 7 && frame.slots == 3 && frame.size == 2 && frame.missing == 1);
    CHECK(frame.array == event.data && memcmp(frame.array, "ab\0\0yz", 6) == 0);
    CHECK(frame.mask[0] == 5);
    CHECK(clop_read_frame(event.data, event.bytes - 1, &frame) == CLOP_ERROR_ARGUMENT);

    clop_detail detail = {.struct_size = 40, .starts_run = 9, .is_stray = 9};
    OK(clop_get_detail(&event, 0, &detail));
    CHECK(memcmp(detail.destination_address + 10, "\377\377\177\0\0\1", 6) == 0);
    CHECK(detail.destination_port == port && !detail.starts_run && !detail.is_stray);
    OK(clop_release(event.buffer));
    OK(clop_deregister(ring));
    OK(clop_close(device));
    return 0;
}
