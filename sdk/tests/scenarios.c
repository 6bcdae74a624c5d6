// Uses of the C library that test_c.py runs: `scenarios NAME [ARGUMENT...]`.
#define _DEFAULT_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "check.h"

#define REFUSED(call, code, words) (EXPECT(call, code), CHECK(strstr(clop_last_error(), words)))

enum { BUFFERS = 4, SIZE = 8192 };
static const uint64_t WAIT_TIMEOUT_NS = 20000000000;

static clop_device *device;
static clop_config config = {.struct_size = sizeof config, .buffers = BUFFERS, .size = SIZE};
static clop_event event = {.struct_size = sizeof event};
static void *memory[BUFFERS];
static uint16_t channel;
static struct sockaddr_in card;
static pid_t card_process;

static void set(char *name) {
    char *text = strchr(name, '=');
    *text++ = 0;
    uint64_t value = strtoull(text, NULL, 0);
    if (!strcmp(name, "own")) {
        // Odd addresses, each ending where the sanitizer's guard begins.
        for (int i = 0; value && i < BUFFERS; i++) memory[i] = (char *)malloc(SIZE + 1) + 1;
        config.memory = value ? memory : NULL;
    } else if (!strcmp(name, "channel")) {
        channel = value, config.channels = &channel, config.channel_count = 1;
    } else if (!strcmp(name, "card_process")) card_process = value;
    else if (!strcmp(name, "sender_address")) config.sender_address = text;
    else if (!strcmp(name, "sender_port")) config.sender_port = value;
    else if (!strcmp(name, "timeout_ns")) config.timeout_ns = value;
    else if (!strcmp(name, "max_records")) config.max_records = value;
    else if (!strcmp(name, "align")) config.align = value;
    else if (!strcmp(name, "match_offset")) config.match_offset = value;
    else if (!strcmp(name, "match_bits")) config.match_bits = value;
    else if (!strcmp(name, "match_mask")) config.match_mask = value;
    else EXPECT(0, 1);
}

static clop_ring *registered(void) {
    clop_ring *ring;
    OK(clop_register(device, &config, &ring));
    return ring;
}

static void print_hex(const uint8_t *bytes, size_t count) {
    putchar('"');
    for (size_t i = 0; i < count; i++) printf("%02x", bytes[i]);
    putchar('"');
}

// A line of JSON for each buffer.
static void dump(void) {
    clop_ring *ring = registered();
    clop_totals totals = {.struct_size = sizeof totals}, seen = totals;
    int result;
    while ((result = clop_wait(ring, WAIT_TIMEOUT_NS, &event)) == CLOP_OK) {
        EXPECT(event.sequence, seen.buffers++);
        EXPECT(event.index, event.sequence % BUFFERS);
        if (config.memory) CHECK(event.data == memory[event.index]);
        EXPECT(event.first_arrival, event.rows[0].arrival);
        EXPECT(event.last_arrival, event.rows[event.records - 1].arrival);
        seen.records += event.records, seen.bytes += event.bytes;
        printf("{\"reason\": %u, \"closed_at\": %lu, \"rows\": [", event.reason, event.closed_at);
        for (const clop_row *row = event.rows; row < event.rows + event.records; row++) {
            printf("%s[%u, %lu, %u, %u, %u, ", row == event.rows ? "" : ", ", row->offset,
                   row->arrival, row->channel, row->port, row->missing_before);
            print_hex(row->address, sizeof row->address);
            putchar(',');
            print_hex(event.data + row->offset, row->length);
            putchar(']');
        }
        puts("]}");
        OK(clop_release(event.buffer));
    }
    EXPECT(result, CLOP_END);
    OK(clop_get_totals(ring, &totals));
    EXPECT(memcmp(&totals, &seen, sizeof totals), 0);
    OK(clop_deregister(ring));
}

static void tap_and_wait_any(void) {
    clop_ring *rings[2] = {registered()};
    config.flags = CLOP_TAP, config.memory = NULL;
    rings[1] = registered();
    OK(clop_start(device));
    size_t records[2] = {0};
    int result;
    while ((result = clop_wait_any(rings, 2, WAIT_TIMEOUT_NS, &event)) == CLOP_OK) {
        records[event.position] += event.records;
        OK(clop_release(event.buffer));
    }
    EXPECT(result, CLOP_END);
    const char *ledger;
    OK(clop_stats_json(device, &ledger));
    printf("[%d, %zu, %zu, %s]", clop_channels(device), records[0], records[1], ledger);
    OK(clop_deregister(rings[0]));
    OK(clop_deregister(rings[1]));
}

// The first ring finishes after one buffer, and the second, which the card sizes, takes over.
static void hand_over(void) {
    clop_ring *rings[2] = {registered()};
    config.buffers = config.size = 0, config.memory = NULL;
    rings[1] = registered();
    for (int i = 0; i < 2; i++) {
        int result;
        while ((result = clop_wait(rings[i], WAIT_TIMEOUT_NS, &event)) == CLOP_OK) {
            EXPECT(fwrite(event.data, 1, event.bytes, stdout), event.bytes);
            OK(clop_release(event.buffer));
            if (i == 0) OK(clop_finish(rings[0]));
        }
        EXPECT(result, CLOP_END);
        clop_totals totals = {.struct_size = sizeof totals};
        OK(clop_get_totals(rings[i], &totals));
        CHECK(totals.records > 0);
        OK(clop_deregister(rings[i]));
    }
}

static void bad_handles(void) {
    clop_ring *ring = registered(), *other;
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
    clop_buffer *first = event.buffer;
    OK(clop_release(first));
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
    REFUSED(clop_release(first), CLOP_ERROR_HANDLE, "stale");
    REFUSED(clop_release(NULL), CLOP_ERROR_HANDLE, "null");
    REFUSED(clop_release((clop_buffer *)ring), CLOP_ERROR_HANDLE, "another kind");
    clop_ring *twice[] = {ring, ring};
    REFUSED(clop_wait_any(twice, 2, 0, &event), CLOP_ERROR_BUSY, "listed twice");

    OK(clop_deregister(ring));
    clop_totals totals = {.struct_size = sizeof totals};
    clop_ring *bad[] = {ring, NULL, (clop_ring *)device};
    for (int i = 0; i < 3; i++) {
        EXPECT(clop_deregister(bad[i]), CLOP_ERROR_HANDLE);
        EXPECT(clop_wait(bad[i], 0, &event), CLOP_ERROR_HANDLE);
        EXPECT(clop_fd(bad[i]), CLOP_ERROR_HANDLE);
        EXPECT(clop_finish(bad[i]), CLOP_ERROR_HANDLE);
        EXPECT(clop_get_totals(bad[i], &totals), CLOP_ERROR_HANDLE);
    }
    OK(clop_release(event.buffer));

    clop_device *closed;
    OK(clop_open(NULL, &closed));
    OK(clop_close(closed));
    EXPECT(clop_close(closed), CLOP_ERROR_HANDLE);
    EXPECT(clop_channels(closed), CLOP_ERROR_HANDLE);
    EXPECT(clop_start(NULL), CLOP_ERROR_HANDLE);
    EXPECT(clop_register(closed, &config, &other), CLOP_ERROR_HANDLE);
    EXPECT(clop_flush(NULL, 0), CLOP_ERROR_HANDLE);
    for (int code = CLOP_ERROR_GPU; code <= CLOP_END; code++)
        CHECK(strcmp(clop_strerror(code), clop_strerror(99)) != 0);
}

static void bad_arguments(void) {
    clop_device *none;
    clop_ring *ring;
    REFUSED(clop_open("/dev/null/device", &none), CLOP_ERROR_OPEN, "nanet-emu run");
    REFUSED(clop_open(NULL, NULL), CLOP_ERROR_ARGUMENT, "`device`");
    REFUSED(clop_stats_json(device, NULL), CLOP_ERROR_ARGUMENT, "`json`");
    REFUSED(clop_register(device, NULL, &ring), CLOP_ERROR_ARGUMENT, "`config`");
    REFUSED(clop_register(device, &config, NULL), CLOP_ERROR_ARGUMENT, "`ring`");
    REFUSED(clop_wait_any(NULL, 1, 0, &event), CLOP_ERROR_ARGUMENT, "`rings`");

    static char piece[BUFFERS * SIZE];
    void *overlapping[] = {piece, piece + SIZE, piece + 3 * SIZE, piece + 2 * SIZE + 1};
    void *with_null[] = {piece, NULL, piece + SIZE, piece + 2 * SIZE};
    clop_config bad;
#define BAD(change, code, words) \
    (bad = config, bad.change, REFUSED(clop_register(device, &bad, &ring), code, words))
    BAD(struct_size = 0, CLOP_ERROR_ARGUMENT, "sizeof");
    BAD(struct_size = -1, CLOP_ERROR_ARGUMENT, "sizeof");
    BAD(buffers = 1 << 20, CLOP_ERROR_REFUSED, "buffers in a CLOP");
    BAD(size = -1, CLOP_ERROR_REFUSED, "bytes in a buffer");
    BAD(align = 3, CLOP_ERROR_REFUSED, "power of two");
    BAD(flags = 0x80, CLOP_ERROR_ARGUMENT, "`flags`");
    BAD(match_bits = 1, CLOP_ERROR_ARGUMENT, "`match_mask`");
    BAD(channel_count = 1, CLOP_ERROR_ARGUMENT, "`channels`");
    BAD(sender_address = "detector", CLOP_ERROR_ARGUMENT, "no IP address");
    BAD(memory = overlapping, CLOP_ERROR_REFUSED, "buffers 3 and 2 overlap");
    BAD(memory = with_null, CLOP_ERROR_REFUSED, "buffer 1 has a null");
}

static void newer_header(void) {
    clop_ring *ring;
    struct { clop_config known; uint64_t added; } wider = {config, 1};
    wider.known.struct_size = sizeof wider;
    REFUSED(clop_register(device, &wider.known, &ring), CLOP_ERROR_ARGUMENT, "newer");
    wider.added = 0;
    OK(clop_register(device, &wider.known, &ring));

    struct { clop_event known; uint64_t added; } later = {{0}, 1};
    REFUSED(clop_wait(ring, WAIT_TIMEOUT_NS, &later.known), CLOP_ERROR_ARGUMENT, "sizeof");
    later.known.struct_size = sizeof later;
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &later.known));
    EXPECT(later.known.sequence, 0); // the refused wait took nothing
    EXPECT(later.known.struct_size, sizeof later);
    EXPECT(later.added, 0);
    OK(clop_release(later.known.buffer));

    // And an older one, whose event ends before `strays`.
    clop_event older = {.struct_size = offsetof(clop_event, strays), .strays = 7};
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &older));
    EXPECT(older.strays, 7);
    OK(clop_release(older.buffer));
    OK(clop_deregister(ring));
}

static int send_text(clop_transmitter *transmitter, const char *text) {
    return clop_send(transmitter, text, strlen(text), (struct sockaddr *)&card, sizeof card);
}

static int is_readable(clop_ring *ring, int milliseconds) {
    struct pollfd descriptor = {.fd = clop_fd(ring), .events = POLLIN};
    return poll(&descriptor, 1, milliseconds);
}

// The card sends to its own channel, and is then killed.
static void event_loop(void) {
    card = address_of(device, 0);
    clop_ring *ring = registered();
    clop_transmitter *transmitter;
    clop_transmit_config queue = {.struct_size = sizeof queue, .max_payload = 5};
    OK(clop_open_transmitter(device, &queue, &transmitter));
    REFUSED(send_text(transmitter, "too long"), CLOP_ERROR_REFUSED, "max_payload");
    REFUSED(clop_send(transmitter, "", 0, NULL, sizeof card), CLOP_ERROR_ARGUMENT, "`to`");
    REFUSED(clop_send(transmitter, "", 0, (struct sockaddr *)&card, 4), CLOP_ERROR_ARGUMENT, "`to`");

    clop_event held[2] = {event, event};
    for (int round = 0; round < 2; round++) {
        EXPECT(is_readable(ring, 20), 0);
        uint64_t before = clop_now();
        OK(send_text(transmitter, round ? "again" : "first"));
        EXPECT(is_readable(ring, 20000), 1);
        OK(clop_wait(ring, 0, &held[round]));
        CHECK(before <= held[round].first_arrival && held[round].closed_at <= clop_now());
        EXPECT(clop_wait(ring, 0, &event), CLOP_PENDING);
    }
    clop_transmit_totals totals = {.struct_size = sizeof totals};
    OK(clop_flush(transmitter, WAIT_TIMEOUT_NS));
    OK(clop_get_transmit_totals(transmitter, &totals));
    CHECK(totals.queued == 2 && totals.sent == 2 && totals.dropped == 0);

    uint64_t start = clop_now();
    EXPECT(clop_wait(ring, 120000000, &event), CLOP_PENDING);
    CHECK(clop_now() - start >= 120000000);

    OK(kill(card_process, SIGKILL));
    EXPECT(is_readable(ring, 20000), 1);
    REFUSED(clop_wait(ring, WAIT_TIMEOUT_NS, &event), CLOP_ERROR_CARD_GONE, "start it again");
    OK(clop_deregister(ring));
    OK(clop_close_transmitter(transmitter));
    EXPECT(send_text(transmitter, "late"), CLOP_ERROR_HANDLE);
    for (int round = 0; round < 2; round++) {
        EXPECT(memcmp(held[round].data, round ? "again" : "first", 5), 0);
        OK(clop_release(held[round].buffer));
    }
}

static void *wait_for_ever(void *ring) {
    clop_event mine = {.struct_size = sizeof mine};
    int result;
    while ((result = clop_wait(ring, CLOP_FOREVER, &mine)) == CLOP_ERROR_BUSY) {}
    EXPECT(result, CLOP_ERROR_HANDLE);
    return NULL;
}

static void threads(void) {
    clop_ring *ring = registered();
    pthread_t waiter;
    OK(pthread_create(&waiter, NULL, wait_for_ever, ring));
    while (clop_wait(ring, 0, &event) == CLOP_PENDING) usleep(1000);
    clop_totals totals = {.struct_size = sizeof totals};
    OK(clop_get_totals(ring, &totals));
    CHECK(clop_fd(ring) >= 0);
    OK(clop_deregister(ring));
    OK(pthread_join(waiter, NULL));
    CHECK(strstr(clop_last_error(), "another wait") != NULL); // not the waiter's error
}

// A library thread that took the signal would end the process.
static void signals(void) {
    clop_ring *ring = registered();
    sigset_t set;
    int taken;
    sigemptyset(&set), sigaddset(&set, SIGTERM);
    OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
    // A new thread starts with all signals blocked. A copied buffer shows that it is past that.
    send_to(address_of(device, 0), "x", 1);
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
    OK(clop_release(event.buffer));
    OK(kill(getpid(), SIGTERM));
    OK(sigwait(&set, &taken));
    OK(clop_deregister(ring));
}

int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));
static __thread int allocations;
static void on_malloc(const volatile void *start, size_t bytes) { (void)start, allocations += bytes > 0; }
static void on_free(const volatile void *start) { (void)start; }

// With a whole ring held at once, so that the table of handles fills and empties.
static void no_allocation(void) {
    enum { MANY = 100 };
    clop_buffer *held[MANY];
    config.buffers = MANY, config.max_records = 1;
    clop_ring *ring = registered();
    card = address_of(device, 0);
    CHECK(__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free) > 0);
    EXPECT(clop_wait(ring, 0, &event), CLOP_PENDING);
    CHECK(allocations > 0); // The first wait writes a request, so the hook works.
    allocations = 0;
    for (int lap = 0; lap < 20; lap++) {
        EXPECT(clop_wait(ring, 1000000, &event), CLOP_PENDING);
        for (int i = 0; i < MANY; i++) {
            send_to(card, "x", 1);
            OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
            held[i] = event.buffer;
        }
        for (int i = 0; i < MANY; i++) OK(clop_release(held[i]));
    }
    EXPECT(allocations, 0);
    OK(clop_deregister(ring));
}

// The first ring is a forked child's own, and the second its parent's.
static void failed_ring(void) {
    clop_ring *rings[2] = {NULL, registered()};
    int status;
    if (fork() == 0) {
        OK(clop_open(NULL, &device));
        rings[0] = registered();
        REFUSED(clop_wait_any(rings, 2, WAIT_TIMEOUT_NS, &event), CLOP_ERROR_REFUSED, "forked");
        EXPECT(event.position, 1);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    OK(clop_deregister(rings[1]));
}

// Gets rig.MERGED.
static void merged(void) {
    clop_ring *ring = registered();
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
    clop_merged merged = {.struct_size = sizeof merged};
    clop_source all[3], one[1];
    OK(clop_read_merged(event.data, event.bytes, &merged, NULL, 0));
    CHECK(merged.key == 77 && merged.fragments == 2 && merged.absent == 1);
    OK(clop_read_merged(event.data, event.bytes, &merged, one, 1));
    OK(clop_read_merged(event.data, event.bytes, &merged, all, 3));
    CHECK(one->number == 3 && one->channel == 1 && one->port == 5000);
    CHECK(one->length == 3 && !memcmp(one->data, "abc", 3));
    EXPECT(memcmp(one->address + 10, "\xff\xff\x0a\0\0\x01", 6), 0);
    CHECK(all[1].number == 4 && all[1].data != NULL && all[1].length == 0);
    CHECK(all[2].number == 9 && all[2].data == NULL && all[2].channel == CLOP_NO_CHANNEL);
    REFUSED(clop_read_merged(event.data, 114, &merged, all, 3), CLOP_ERROR_ARGUMENT, "cut off");
    REFUSED(clop_read_merged(event.data, 120, &merged, NULL, 3), CLOP_ERROR_ARGUMENT, "`sources`");
    OK(clop_release(event.buffer));
    OK(clop_deregister(ring));
}

// A stray, and then a new run's first frame, of ten bytes with two holes.
static void frames(void) {
    config.timeout_ns = WAIT_TIMEOUT_NS;
    clop_ring *ring = registered();
    OK(clop_wait(ring, WAIT_TIMEOUT_NS, &event));
    CHECK(event.strays == 1 && event.restarts == 1);
    const clop_row *row = &event.rows[event.records - 1];
    const uint8_t *record = event.data + row->offset;
    clop_frame frame = {.struct_size = sizeof frame};
    OK(clop_read_frame(record, row->length, &frame));
    CHECK(frame.key == 0 && frame.slots == 10 && frame.size == 1 && frame.missing == 6);
    CHECK(frame.mask == NULL && !memcmp(frame.array, "ab\0\0\0yz\0\0\0", 10));
    clop_hole all[3], one[1];
    size_t count;
    OK(clop_read_holes(record, row->length, one, 1, &count));
    CHECK(count == 2 && one->start == 2 && one->end == 5);
    OK(clop_read_holes(record, row->length, all, 3, &count));
    CHECK(count == 2 && all[1].start == 7 && all[1].end == 10);
    REFUSED(clop_read_holes(record, 24, all, 3, &count), CLOP_ERROR_ARGUMENT, "cut off");
    REFUSED(clop_read_holes(record, row->length, NULL, 3, &count), CLOP_ERROR_ARGUMENT, "`holes`");
    OK(clop_release(event.buffer));
    OK(clop_deregister(ring));
}

int main(int count, char **arguments) {
    for (int i = 2; i < count; i++) set(arguments[i]);
    OK(clop_open(NULL, &device));
#define SCENARIO(name) if (!strcmp(arguments[1], #name)) name(); else
    SCENARIO(dump) SCENARIO(tap_and_wait_any) SCENARIO(bad_handles) SCENARIO(bad_arguments)
    SCENARIO(newer_header) SCENARIO(event_loop) SCENARIO(threads) SCENARIO(signals)
    SCENARIO(no_allocation) SCENARIO(failed_ring) SCENARIO(merged) SCENARIO(hand_over)
    SCENARIO(frames) EXPECT(0, 1);
    OK(clop_close(device));
    for (int i = 0; i < BUFFERS && memory[i]; i++) free((char *)memory[i] - 1);
    return 0;
}
