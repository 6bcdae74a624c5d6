// A user's program, as written for the first release. Do not edit: see README.md.
// Run it as `nanet-emu run --config live.toml -- ./program`. It feeds the card through the card.
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <clop.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(truth) check((truth), #truth, __LINE__)
#define OK(call) CHECK((call) == CLOP_OK)
#define AT(type, field, offset) CHECK(offsetof(type, field) == (offset))
#define MINUTE 60000000000ull

static void check(int truth, const char *text, int line) {
    if (!truth) {
        fprintf(stderr, "line %d: %s\nlatest error: %s\n", line, text, clop_last_error());
        exit(1);
    }
}

// What a program that was built long ago has baked in.
static void binary_interface(void) {
    CHECK(CLOP_OK == 0 && CLOP_PENDING == 1 && CLOP_END == 2 && CLOP_FOREVER == UINT64_MAX);
    CHECK(CLOP_FULL == 1 && CLOP_TIMEOUT == 2 && CLOP_FLUSH == 3);
    CHECK(CLOP_HUGE_PAGES == 1 && CLOP_TAP == 2 && CLOP_NO_CHANNEL == 65535);
    const int errors[] = {CLOP_ERROR_ARGUMENT, CLOP_ERROR_HANDLE,    CLOP_ERROR_OPEN,
                          CLOP_ERROR_REFUSED,  CLOP_ERROR_CARD_GONE, CLOP_ERROR_LINK_FAILED,
                          CLOP_ERROR_SYSTEM,   CLOP_ERROR_BUSY,      CLOP_ERROR_INTERNAL,
                          CLOP_ERROR_QUEUE_FULL};
    for (int n = 0; n < 10; n++) CHECK(errors[n] == -1 - n && strlen(clop_strerror(errors[n])) > 0);

    AT(clop_config, buffers, 8), AT(clop_config, size, 16), AT(clop_config, timeout_ns, 24);
    AT(clop_config, max_records, 32), AT(clop_config, align, 40), AT(clop_config, spin_ns, 48);
    AT(clop_config, memory, 56), AT(clop_config, channels, 64), AT(clop_config, channel_count, 72);
    AT(clop_config, sender_address, 80), AT(clop_config, match_bits, 88);
    AT(clop_config, match_mask, 96), AT(clop_config, match_offset, 104);
    AT(clop_config, sender_port, 108), AT(clop_config, flags, 110);

    AT(clop_event, buffer, 8), AT(clop_event, data, 16), AT(clop_event, bytes, 24);
    AT(clop_event, rows, 32), AT(clop_event, records, 40), AT(clop_event, sequence, 48);
    AT(clop_event, first_arrival, 56), AT(clop_event, last_arrival, 64);
    AT(clop_event, closed_at, 72), AT(clop_event, lost, 80), AT(clop_event, position, 88);
    AT(clop_event, index, 96), AT(clop_event, reason, 100);

    // These two come in arrays, so they cannot grow.
    CHECK(sizeof(clop_row) == 40 && sizeof(clop_source) == 40);
    AT(clop_row, length, 4), AT(clop_row, arrival, 8), AT(clop_row, address, 16);
    AT(clop_row, port, 32), AT(clop_row, channel, 34), AT(clop_row, missing_before, 36);
    AT(clop_source, length, 8), AT(clop_source, address, 16), AT(clop_source, port, 32);
    AT(clop_source, channel, 34), AT(clop_source, number, 36);

    AT(clop_merged, key, 8), AT(clop_merged, fragments, 16), AT(clop_merged, absent, 24);
    AT(clop_totals, buffers, 8), AT(clop_totals, records, 16), AT(clop_totals, bytes, 24);
    AT(clop_totals, lost, 32), AT(clop_transmit_config, channel, 8);
    AT(clop_transmit_config, slots, 16), AT(clop_transmit_config, max_payload, 24);
    AT(clop_transmit_totals, queued, 8), AT(clop_transmit_totals, sent, 16);
    AT(clop_transmit_totals, dropped, 24);
}

// Each struct_size below is that of the first release, as in such a program.
static clop_device *device;
static clop_transmitter *transmitter;
static uint16_t ports[2];

static void find_ports(void) {
    const char *json, *spec = "udp:127.0.0.1:";
    OK(clop_stats_json(device, &json));
    for (int channel = 0; channel < 2; channel++) {
        CHECK((json = strstr(json, spec)) != NULL);
        json += strlen(spec);
        ports[channel] = (uint16_t)atoi(json);
    }
}

static void send_to(int channel, const char *text) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(ports[channel])};
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    OK(clop_send(transmitter, text, strlen(text), (struct sockaddr *)&to, sizeof to));
    OK(clop_flush(transmitter, MINUTE));
}

static clop_ring *ring_on(uint16_t channel, clop_config config) {
    clop_ring *ring;
    config.struct_size = 112, config.buffers = 4, config.size = 256;
    config.channels = &channel, config.channel_count = 1;
    OK(clop_register(device, &config, &ring));
    return ring;
}

static clop_event next(clop_ring *ring) {
    clop_event event = {.struct_size = 104};
    OK(clop_wait(ring, MINUTE, &event));
    return event;
}

static void a_full_buffer(void) {
    clop_ring *ring = ring_on(0, (clop_config){.timeout_ns = CLOP_FOREVER, .max_records = 2, .align = 8});
    clop_event event = {.struct_size = 104};
    CHECK(clop_wait(ring, 0, &event) == CLOP_PENDING);
    send_to(0, "one"), send_to(0, "two!");
    CHECK(poll(&(struct pollfd){.fd = clop_fd(ring), .events = POLLIN}, 1, 60000) == 1);

    event = next(ring);
    CHECK(event.sequence == 0 && event.index == 0 && event.reason == CLOP_FULL && event.lost == 0);
    CHECK(event.records == 2 && event.bytes == 12 && memcmp(event.data, "one\0\0\0\0\0two!", 12) == 0);
    CHECK(event.first_arrival > 0 && event.first_arrival <= event.last_arrival);
    CHECK(event.last_arrival <= event.closed_at && event.closed_at <= clop_now());
    const clop_row row = event.rows[1];
    CHECK(row.offset == 8 && row.length == 4 && row.arrival == event.last_arrival);
    CHECK(row.channel == 0 && row.port == ports[0] && row.missing_before == 0);
    CHECK(memcmp(row.address, "\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\x01", 16) == 0);

    clop_totals totals = {.struct_size = 40};
    OK(clop_get_totals(ring, &totals));
    CHECK(totals.buffers == 1 && totals.records == 2 && totals.bytes == 12 && totals.lost == 0);
    OK(clop_deregister(ring));
    CHECK(event.data[0] == 'o');
    OK(clop_release(event.buffer));
    CHECK(clop_release(event.buffer) == CLOP_ERROR_HANDLE);
}

static void matches_a_tap_and_own_memory(void) {
    static uint8_t own[4][256];
    void *const memory[] = {own[0], own[1], own[2], own[3]};
    clop_config picky = {.sender_address = "127.0.0.1", .sender_port = ports[0], .match_offset = 1};
    picky.match_bits = (uint64_t)'b' << 56, picky.match_mask = 0xffull << 56;
    clop_ring *rings[2];
    rings[0] = ring_on(0, picky);
    rings[1] = ring_on(0, (clop_config){.memory = memory, .spin_ns = 1000});
    clop_ring *tap = ring_on(0, (clop_config){.flags = CLOP_TAP, .max_records = 1});

    const char *texts[] = {"ab", "ac"};
    for (size_t position = 0; position < 2; position++) {
        send_to(0, texts[position]);
        clop_event event = {.struct_size = 104}, copy = next(tap);
        OK(clop_wait_any(rings, 2, MINUTE, &event));
        CHECK(event.position == position && event.reason == CLOP_TIMEOUT && event.bytes == 2);
        CHECK(memcmp(event.data, texts[position], 2) == 0 && memcmp(copy.data, event.data, 2) == 0);
        CHECK((event.data == own[0]) == (position == 1));
        OK(clop_release(event.buffer)), OK(clop_release(copy.buffer));
    }
    OK(clop_deregister(rings[0])), OK(clop_deregister(rings[1])), OK(clop_deregister(tap));
}

static void a_merged_record_and_the_end(void) {
    clop_ring *ring = ring_on(1, (clop_config){.timeout_ns = CLOP_FOREVER});
    send_to(1, "Key");
    clop_transmit_totals totals = {.struct_size = 32};
    OK(clop_get_transmit_totals(transmitter, &totals));
    CHECK(totals.queued == 5 && totals.sent == 5 && totals.dropped == 0);
    CHECK(kill(getppid(), SIGTERM) == 0);

    clop_event event = next(ring);
    clop_merged merged = {.struct_size = 32};
    clop_source sources[2];
    OK(clop_read_merged(event.data, event.rows[0].length, &merged, sources, 2));
    CHECK(event.reason == CLOP_FLUSH && merged.key == 'K' && merged.fragments == 1 && merged.absent == 1);
    CHECK(sources[0].length == 3 && memcmp(sources[0].data, "Key", 3) == 0 && sources[0].number == 0);
    CHECK(sources[0].channel == 1 && sources[0].port == ports[0] && sources[0].address[12] == 127);
    CHECK(sources[1].data == NULL && sources[1].channel == CLOP_NO_CHANNEL);
    OK(clop_release(event.buffer));
    CHECK(clop_wait(ring, CLOP_FOREVER, &event) == CLOP_END);
    OK(clop_deregister(ring));
}

int main(void) {
    binary_interface();
    CHECK(clop_open("no-such-device", &device) == CLOP_ERROR_OPEN);
    CHECK(strstr(clop_last_error(), "no-such-device") != NULL);
    OK(clop_open(NULL, &device));
    CHECK(clop_channels(device) == 2);
    clop_ring *refused;
    const clop_config crooked = {.struct_size = 112, .buffers = 1, .size = 64, .align = 3};
    CHECK(clop_register(device, &crooked, &refused) == CLOP_ERROR_REFUSED);

    const clop_transmit_config queue = {.struct_size = 32, .channel = 0, .slots = 4, .max_payload = 16};
    OK(clop_open_transmitter(device, &queue, &transmitter));
    OK(clop_start(device));
    find_ports();
    a_full_buffer();
    matches_a_tap_and_own_memory();
    a_merged_record_and_the_end();
    OK(clop_close_transmitter(transmitter));
    OK(clop_close(device));
    puts("compatible");
    return 0;
}
