// Uses every function of clop_testing.h.
// Its argument is a capture of 2,000 datagrams, half of them to port 58913.
#include <assert.h>
#include <clop_testing.h>
#include <netinet/in.h>
#include <string.h>

#define OK(call) assert((call) == CLOP_OK)

static uint64_t count(const clop_card *card, const char *name) {
    uint64_t value;
    OK(clop_card_count(card, name, &value));
    return value;
}

static void stepping(void) {
    const char *stages[] = {"strip:bytes=1"}, *faults[] = {"duplicate=1,channel=1"}, *json;
    // Without field names, so that their order is pinned too.
    clop_card_config options = {sizeof options, 2, stages, 1, faults, 1, "nanet-10", NULL, 0};
    clop_datagram datagram = {sizeof datagram, ".b", 2, 70, 1, "[fd00::7]:9", "[fd00::8]:10", 11};
    clop_config config = {.struct_size = sizeof config, .buffers = 2, .size = 64, .flags = CLOP_DETAILS};
    clop_event event = {.struct_size = sizeof event};
    clop_detail detail = {.struct_size = sizeof detail};
    clop_card *card;
    clop_device *device;
    clop_ring *ring;
    uint64_t now;

    OK(clop_card_start(&options, &card));
    OK(clop_open(clop_card_path(card), &device));
    OK(clop_register(device, &config, &ring));
    OK(clop_card_send(card, ".a", 2));
    OK(clop_card_send_datagram(card, &datagram));
    OK(clop_card_advance(card, 349929));
    assert(clop_wait(ring, 0, &event) == CLOP_PENDING);
    OK(clop_card_advance(card, 1));
    OK(clop_wait(ring, 0, &event));
    OK(clop_card_now(card, &now));
    assert(now == 350000 && event.closed_at == now && !memcmp(event.data, "abb", 3));
    assert(event.rows[1].arrival == 70 && event.rows[1].port == 9 && event.rows[1].channel == 1);
    OK(clop_get_detail(&event, 1, &detail));
    assert(detail.nic_time == 11 && detail.destination_port == 10);
    OK(clop_release(event.buffer));

    clop_transmit_config queue = {.struct_size = sizeof queue, .channel = 1};
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {htonl(0x0a000001)}};
    clop_transmitted sent = {.struct_size = sizeof sent};
    clop_transmitter *transmitter;
    OK(clop_open_transmitter(device, &queue, &transmitter));
    for (size_t length = 1; length <= 2; length++)
        OK(clop_send(transmitter, "cd", length, (struct sockaddr *)&to, sizeof to));
    for (size_t length = 1; length <= 2; length++) {
        OK(clop_card_take_transmitted(card, &sent));
        assert(sent.length == length && !memcmp(sent.payload, "cd", length) && sent.at == now);
        assert(sent.channel == 1 && !strcmp(sent.destination, "10.0.0.1:9"));
    }
    assert(clop_card_take_transmitted(card, &sent) == CLOP_PENDING);

    OK(clop_card_ledger_json(card, &json));
    assert(strstr(json, "\"injected\":1") && count(card, "/transmit/sent") == 2);
    struct sockaddr_in6 to6 = {.sin6_family = AF_INET6, .sin6_port = htons(9), .sin6_flowinfo = 1};
    to6.sin6_addr.s6_addr[0] = 0xfd, to6.sin6_addr.s6_addr[15] = 7;
    assert(clop_send(transmitter, "e", 1, (struct sockaddr *)&to6, sizeof to) == CLOP_ERROR_ARGUMENT);
    OK(clop_send(transmitter, "e", 1, (struct sockaddr *)&to6, sizeof to6));
    OK(clop_card_take_transmitted(card, &sent));
    assert(!strcmp(sent.destination, "[fd00::7]:9"));
    OK(clop_card_fail(card, 1));
    assert(clop_wait(ring, 0, &event) == CLOP_ERROR_LINK_FAILED);
    OK(clop_card_kill(card));
    assert(clop_start(device) == CLOP_ERROR_CARD_GONE);
    assert(clop_card_end(card) == CLOP_ERROR_REFUSED && strstr(clop_card_last_error(), "killed"));
    OK(clop_close_transmitter(transmitter));
    OK(clop_deregister(ring));
    OK(clop_close(device));
    OK(clop_card_close(card));
}

static void replaying(const char *capture) {
    clop_card_config options = {.struct_size = sizeof options, .flags = CLOP_CARD_REPLAY};
    clop_config config = {.struct_size = sizeof config, .buffers = 1, .size = 4096};
    clop_event event = {.struct_size = sizeof event};
    const uint16_t port = 58913;
    size_t records = 0;
    clop_card *card;
    clop_device *device;
    clop_ring *ring;

    OK(clop_card_start(&options, &card));
    OK(clop_card_play(card, capture, 0, &port, 1));
    OK(clop_card_end(card));
    OK(clop_open(clop_card_path(card), &device));
    OK(clop_register(device, &config, &ring));
    while (clop_wait(ring, CLOP_FOREVER, &event) == CLOP_OK) {
        records += event.records;
        OK(clop_release(event.buffer));
    }
    assert(records == 1000 && count(card, "/records/delivered") == 1000);
    OK(clop_deregister(ring));
    OK(clop_close(device));
    OK(clop_card_close(card));
}

static void a_stage_alone(void) {
    const char *stage = "reorder:bits=8,hold=1ms";
    clop_card_config options = {
        .struct_size = sizeof options, .stages = &stage, .stage_count = 1, .flags = CLOP_CARD_KEEP_RECORDS};
    clop_emitted record = {.struct_size = sizeof record};
    clop_card *card;

    OK(clop_card_start(&options, &card));
    OK(clop_card_send(card, "\1", 1));
    OK(clop_card_advance(card, 2000000));
    OK(clop_card_take_record(card, &record));
    OK(clop_card_send(card, "\4", 1));
    assert(clop_card_take_record(card, &record) == CLOP_PENDING);
    OK(clop_card_advance(card, 2000000));
    OK(clop_card_take_record(card, &record));
    assert(record.length == 1 && record.data[0] == 4 && record.missing_before == 2);
    assert(record.arrival == 2000000 && record.at == 3000000 && !strcmp(record.sender, "192.0.2.1:5000"));
    assert(!record.channel && !record.starts_run && !record.is_stray);
    OK(clop_card_close(card));
}

int main(int argc, char **argv) {
    assert(argc == 2 && CLOP_CARD_REPLAY == 1 && CLOP_CARD_KEEP_RECORDS == 2);
    assert(offsetof(clop_transmitted, at) == 24 && offsetof(clop_transmitted, destination) == 40);
    assert(offsetof(clop_emitted, sender) == 32 && offsetof(clop_emitted, is_stray) == 55);
    stepping();
    replaying(argv[1]);
    a_stage_alone();
    return 0;
}
