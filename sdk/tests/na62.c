// Uses every function of clop_na62.h. Simulated boards feed a card, and its events and their
// answers are compared with the truth.
#include <assert.h>
#include <clop_na62.h>
#include <clop_testing.h>
#include <string.h>

#define OK(call) assert((call) == CLOP_OK)
#define EVENTS 600

static clop_na62_primitive answers[EVENTS];

static int send_packet(const clop_na62_packet *packet, void *card) {
    uint64_t now;
    OK(clop_card_now(card, &now));
    OK(clop_card_advance(card, packet->at - now));
    assert(packet->board == packet->payload[7]);
    return clop_card_send(card, packet->payload, packet->length);
}

static int check_event(const clop_na62_truth *truth, void *card) {
    clop_emitted record = {.struct_size = sizeof record};
    clop_na62_event event = {.struct_size = sizeof event};
    OK(clop_card_take_record(card, &record));
    assert(record.length == truth->m2egp_length && !memcmp(record.data, truth->m2egp, record.length));
    assert(truth->burst == 0 && truth->at == (uint64_t)(truth->coarse * CLOP_NA62_TICK_NS));

    OK(clop_na62_read_event(record.data, record.length, &event));
    assert(event.length == record.length && event.coarse == truth->coarse && event.fine == truth->fine);
    assert(event.hit_count == truth->hit_count && !memcmp(event.hits, truth->hits, 2 * event.hit_count));
    assert(!memcmp(event.hits_by_board, record.data + 8, 4) && truth->ring_count == 2);

    // Each hit of a ring lies within a tube's width of its circle.
    const clop_na62_ring *ring = &truth->rings[1];
    for (size_t n = 0; n < ring->hit_count; n++) {
        float x, y, inner = ring->radius - 18, outer = ring->radius + 18;
        OK(clop_na62_tube_position(ring->hits[n], &x, &y));
        float square = (x - ring->x) * (x - ring->x) + (y - ring->y) * (y - ring->y);
        assert(inner * inner < square && square < outer * outer);
    }
    answers[truth->number] = (clop_na62_primitive){event.coarse, event.fine, 0x8000 + event.hit_count};
    return 0;
}

static void check_answers(size_t capacity) {
    uint8_t packet[2048];
    clop_na62_primitive read[255];
    size_t length;
    for (int done = 0, packed; done < EVENTS; done += packed) {
        packed = clop_na62_write_mtp(answers + done, EVENTS - done, CLOP_NA62_RICH, 2, packet, capacity, &length);
        assert(packed > 0 && length <= capacity && packet[3] == 0x1C && packet[7] == 2);
        assert(clop_na62_read_mtp(packet, length, read, 255) == packed);
        for (int n = 0; n < packed; n++) {
            const clop_na62_primitive *answer = &answers[done + n];
            assert(read[n].id == answer->id && read[n].coarse == answer->coarse && read[n].fine == answer->fine);
        }
    }
    assert(clop_na62_read_mtp(packet, 3, read, 255) == CLOP_ERROR_ARGUMENT);
    assert(strstr(clop_na62_last_error(), "cut off"));
}

int main(void) {
    const char *stage = "na62-rich";
    clop_card_config options = {
        .struct_size = sizeof options, .stages = &stage, .stage_count = 1, .flags = CLOP_CARD_KEEP_RECORDS};
    clop_na62_beam beam = {.struct_size = sizeof beam};
    clop_card *card;

    assert(CLOP_NA62_MGP == 0 && CLOP_NA62_MEP == 1 && offsetof(clop_na62_event, hits) == 26);
    assert(offsetof(clop_na62_beam, skew_ns) == 56 && offsetof(clop_na62_beam, format) == 102);
    assert(offsetof(clop_na62_truth, rings) == 24 && offsetof(clop_na62_truth, m2egp) == 56);
    OK(clop_na62_default_beam(&beam));
    assert(beam.seed == 1 && beam.rate == 1e5 && beam.ring_hits == 13 && beam.stray_hits == 2);
    assert(!beam.pause_ns && beam.frame_ns == 100000 && beam.max_payload == 1452 && !beam.burst_events);
    beam.min_rings = beam.max_rings;
    beam.skew_ns[3] = 20000;

    OK(clop_card_start(&options, &card));
    OK(clop_na62_simulate_packets(&beam, EVENTS, send_packet, card));
    OK(clop_card_end(card));
    OK(clop_na62_simulate_events(&beam, EVENTS, check_event, card));
    OK(clop_card_close(card));
    check_answers(12);
    check_answers(101);
    check_answers(2048);
    return 0;
}
