// Reads a card's two poll threads through one ring.
#include <poll.h>

#include "check.h"

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_config config = {.struct_size = 112, .buffers = 4, .size = 256, .flags = CLOP_DETAILS};
    clop_event event = {.struct_size = 136};
    OK(clop_open(NULL, &device));
    CHECK(clop_register_all_gpu(device, &config, 9999, &ring) == CLOP_ERROR_NO_GPU);
    OK(clop_register_all(device, &config, &ring));
    OK(clop_deregister(ring));
    OK(clop_register(device, &config, &ring));

    for (size_t n = 0; n < 3; n++) {
        size_t channel = 1 - n % 2;
        CHECK(clop_wait(ring, 0, &event) == CLOP_PENDING);
        send_to(address_of(device, channel), "data", 4);
        struct pollfd news = {.fd = clop_fd(ring), .events = POLLIN};
        CHECK(poll(&news, 1, 60000) == 1);
        OK(clop_wait(ring, 0, &event));
        CHECK(event.clop == channel && event.sequence == n / 2 && event.records == 1);

        // Loopback is no NIC.
        clop_detail detail = {.struct_size = sizeof detail, .nic_time = 99};
        OK(clop_get_detail(&event, 0, &detail));
        CHECK(detail.nic_time == 0 && clop_get_detail(&event, 1, &detail) == CLOP_ERROR_ARGUMENT);
        OK(clop_release(event.buffer));
    }
    clop_totals totals = {.struct_size = 40};
    OK(clop_get_totals(ring, &totals));
    CHECK(totals.records == 3);
    OK(clop_deregister(ring));
    OK(clop_close(device));
    return 0;
}
