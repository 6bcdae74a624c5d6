// Reads a frame of three slots of two bytes, and its details, from a card on loopback.
#include "check.h"

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_config config = {.struct_size = 112, .buffers = 4, .size = 256, .flags = CLOP_DETAILS};
    OK(clop_open(NULL, &device));
    OK(clop_register(device, &config, &ring));
    struct sockaddr_in to = address_of(device, 0);
    send_to(to, "\7\2yz", 4);
    send_to(to, "\7\0ab", 4);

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
    CHECK(detail.destination_port == ntohs(to.sin_port) && !detail.starts_run && !detail.is_stray);
    OK(clop_release(event.buffer));
    OK(clop_deregister(ring));
    OK(clop_close(device));
    return 0;
}
