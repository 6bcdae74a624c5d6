// Wrong calls to libclop-testing and libclop-na62. Each must be refused, with its cause.
#include <assert.h>
#include <clop_na62.h>
#include <clop_testing.h>
#include <string.h>

#define CARD(call, code, words) assert((call) == CLOP_ERROR_##code && strstr(clop_card_last_error(), words))
#define NA62(call, words) assert((call) == CLOP_ERROR_ARGUMENT && strstr(clop_na62_last_error(), words))

static void card(void) {
    const char *stages[] = {"shuffle", NULL};
    clop_card_config options = {.stages = stages};
    clop_datagram datagram = {.struct_size = sizeof datagram, .sender = "10.0.0.7"};
    clop_emitted record = {.struct_size = sizeof record};
    clop_card *card;
    clop_device *device;
    uint64_t count;

    CARD(clop_card_start(&options, &card), ARGUMENT, "struct_size");
    options.struct_size = sizeof options;
    CARD(clop_card_start(&options, NULL), ARGUMENT, "`card` is null");
    options.stage_count = 2;
    CARD(clop_card_start(&options, &card), ARGUMENT, "holds a null");
    options.stage_count = 1;
    CARD(clop_card_start(&options, &card), REFUSED, "no such stage");
    options.stage_count = 0, options.flags = 4;
    CARD(clop_card_start(&options, &card), ARGUMENT, "unknown bit");
    options.flags = 0;
    assert(clop_card_start(&options, &card) == CLOP_OK);

    CARD(clop_card_advance(NULL, 1), HANDLE, "null");
    assert(clop_open(clop_card_path(NULL), &device) == CLOP_ERROR_OPEN);
    CARD(clop_card_advance(card, CLOP_FOREVER), REFUSED, "100 years");
    CARD(clop_card_send(card, NULL, 1), ARGUMENT, "`payload` is null");
    CARD(clop_card_send_datagram(card, &datagram), ARGUMENT, "10.0.0.7:5000");
    datagram.sender = NULL, datagram.channel = 65536;
    CARD(clop_card_send_datagram(card, &datagram), ARGUMENT, "channel");
    CARD(clop_card_play(card, NULL, 0, NULL, 0), ARGUMENT, "`capture` is null");
    CARD(clop_card_play(card, "/nowhere/run.pcap", 0, NULL, 0), SYSTEM, "No such file");
    CARD(clop_card_count(card, "/records", &count), ARGUMENT, "no count");
    CARD(clop_card_take_record(card, &record), REFUSED, "keep_records");
    assert(clop_card_count(card, "/datagrams/received", &count) == CLOP_OK && count == 0);
    assert(clop_card_close(card) == CLOP_OK && clop_card_close(NULL) == CLOP_OK);
}

static int stop_at_the_third(const clop_na62_packet *packet, void *calls) {
    return ++*(int *)calls == 3 ? 40 + packet->board : 0;
}

static void na62(void) {
    clop_na62_event event = {.struct_size = sizeof event};
    clop_na62_beam beam = {.struct_size = sizeof beam};
    clop_na62_primitive primitive = {.id = 255};
    uint8_t bytes[16] = {[5] = 1, [6] = 0xff, [7] = 0xff};
    size_t length;
    float x;
    int calls = 0;

    NA62(clop_na62_read_event(bytes, sizeof bytes, &event), "cut off");
    NA62(clop_na62_tube_position(488, &x, &x), "no tube 488");
    NA62(clop_na62_write_mtp(&primitive, 1, 0, 0, bytes, 16, &length), "256 or more");
    NA62(clop_na62_write_mtp(&primitive, 1, 0, 0, bytes, 11, &length), "no room");
    NA62(clop_na62_simulate_events(&beam, 1, NULL, NULL), "`each` is null");
    // All zeros is a beam too, and it has no end but the callback's.
    assert(clop_na62_simulate_packets(&beam, SIZE_MAX, stop_at_the_third, &calls) == 42 && calls == 3);
    beam.format = 2;
    NA62(clop_na62_simulate_packets(&beam, 1, stop_at_the_third, &calls), "format");
}

int main(void) {
    card();
    na62();
    return 0;
}
