// The times outside the engine: a datagram's wait in its link's queue, and an answer's receipt.
#include "check.h"

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_transmitter *transmitter;
    clop_config config = {.struct_size = sizeof config, .buffers = 2, .size = 1};
    clop_transmit_config queue = {.struct_size = sizeof queue};
    clop_event event = {.struct_size = sizeof event};
    clop_detail detail = {.struct_size = sizeof detail};
    clop_receipt receipt = {.struct_size = sizeof receipt};
    // The card's stage passes nothing, so only a raw tap gets the datagram.
    config.flags = CLOP_DETAILS | CLOP_RAW;
    OK(clop_open(NULL, &device));
    OK(clop_register(device, &config, &ring));
    OK(clop_open_transmitter(device, &queue, &transmitter));

    // The card sends to a socket of ours, which sends the datagram back.
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *place = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    char byte;
    CHECK(bind(own, place, length) == 0 && getsockname(own, place, &length) == 0);
    uint64_t start = clop_now();
    CHECK(clop_get_receipt(transmitter, 0, &receipt) == CLOP_PENDING);
    OK(clop_send(transmitter, "x", 1, place, length));
    OK(clop_flush(transmitter, CLOP_FOREVER));
    OK(clop_get_receipt(transmitter, 0, &receipt));
    CHECK(start <= receipt.time && receipt.time <= clop_now() && receipt.was_dropped == 0);

    CHECK(recvfrom(own, &byte, 1, 0, place, &length) == 1);
    CHECK(sendto(own, &byte, 1, 0, place, length) == 1);
    OK(clop_wait(ring, CLOP_FOREVER, &event));
    CHECK(clop_get_detail(&event, 0, &detail) == CLOP_OK && detail.queue_wait > 0);
    CHECK(clop_release(event.buffer) == CLOP_OK && clop_deregister(ring) == CLOP_OK);
    CHECK(clop_close_transmitter(transmitter) == CLOP_OK && clop_close(device) == CLOP_OK);
    return 0;
}
