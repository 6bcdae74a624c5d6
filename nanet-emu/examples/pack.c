/* A plug-in stage that packs short records into blocks, each record behind its 16-bit
 * little-endian length. A block goes out when it is full, or has waited long enough.
 *
 *     cc -O2 -shared -fPIC -I nanet-emu/include nanet-emu/examples/pack.c -o pack.so
 *     nanet-emu run --channel udp:127.0.0.1:6006 \
 *         --stage plugin:path=pack.so,descriptor=bytes=4096,wait_us=500 -- nanet-emu recv
 */
#include <nanet_stage.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PREFIX = 2, MOST_BYTES = 65536 };

struct pack {
    size_t capacity;
    uint64_t wait, deadline, held;
    nanet_record block; /* takes its sender and arrival from its first record */
    uint8_t bytes[MOST_BYTES];
};

static int create(const nanet_setup *setup, void **state) {
    unsigned bytes = 0, wait_us = 0;
    if (sscanf(setup->descriptor, "bytes=%9u,wait_us=%9u", &bytes, &wait_us) != 2 ||
        bytes < PREFIX || bytes > MOST_BYTES) {
        snprintf(setup->error, setup->error_size,
                 "write descriptor=bytes=N,wait_us=N, with bytes from 2 to %d", MOST_BYTES);
        return -1;
    }
    struct pack *pack = calloc(1, sizeof *pack);
    if (!pack)
        return -1;
    pack->capacity = bytes;
    pack->wait = wait_us * UINT64_C(1000);
    *state = pack;
    return 0;
}

static void flush(void *state, const nanet_output *output) {
    struct pack *pack = state;
    if (pack->held)
        output->emit(output, &pack->block, 1);
    pack->held = 0;
}

static void process(void *state, const nanet_record *batch, size_t count,
                    const nanet_output *output) {
    struct pack *pack = state;
    for (const nanet_record *record = batch; record < batch + count; record++) {
        size_t needed = PREFIX + record->length;
        if (needed > pack->capacity) {
            output->discard(output, "too_large", 1);
            continue;
        }
        if (pack->block.length + needed > pack->capacity)
            flush(pack, output);
        if (!pack->held++) {
            pack->block = *record;
            pack->block.data = pack->bytes;
            pack->block.length = 0;
            pack->deadline = output->now + pack->wait;
        }
        uint8_t *end = pack->bytes + pack->block.length;
        end[0] = (uint8_t)record->length;
        end[1] = (uint8_t)(record->length >> 8);
        memcpy(end + PREFIX, record->data, record->length);
        pack->block.length += needed;
    }
}

static uint64_t deadline(const void *state) {
    const struct pack *pack = state;
    return pack->held ? pack->deadline : NANET_NO_DEADLINE;
}

static void expire(void *state, const nanet_output *output) {
    output->count(output, "timeouts", 1);
    flush(state, output);
}

static void report(const void *state, const nanet_report *entry) {
    const struct pack *pack = state;
    entry->held(entry, pack->held);
    entry->source(entry, "open block", "bytes", pack->held ? pack->block.length : 0);
}

const nanet_stage *nanet_stage_entry(void) {
    static const nanet_stage stage = {
        .size = sizeof stage,
        .version = NANET_STAGE_VERSION,
        .create = create,
        .destroy = free,
        .process = process,
        .deadline = deadline,
        .expire = expire,
        .flush = flush,
        .report = report,
    };
    return &stage;
}
