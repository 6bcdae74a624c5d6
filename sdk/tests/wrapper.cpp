// clop.hpp, on a card in this process.
#include <clop.hpp>
#include <clop_testing.h>

#include "check.h"

using namespace std::chrono_literals;

struct Card {
    explicit Card(const char *stage) {
        clop_card_config config{};
        config.struct_size = sizeof config;
        config.stages = &stage;
        config.stage_count = 1;
        OK(clop_card_start(&config, &card));
    }
    ~Card() { clop_card_close(card); }
    clop::Device device() const { return clop::Device(clop_card_path(card)); }
    void send(std::vector<uint8_t> bytes) const {
        OK(clop_card_send(card, bytes.data(), bytes.size()));
    }
    clop_card *card;
};

template <class Call> static int error_of(Call call) try {
    call();
    return CLOP_OK;
} catch (const clop::Error &error) {
    return error.code;
}

static clop_config ring_of(size_t buffers, size_t records) {
    clop_config config{};
    config.buffers = buffers;
    config.max_records = records;
    config.flags = CLOP_DETAILS;
    return config;
}

static void buffers_are_owned() {
    Card card("pass");
    clop::Ring ring = card.device().register_ring(ring_of(2, 2));
    CHECK(!ring.wait_for(0s) && !ring.has_ended() && ring.fd() >= 0);
    for (uint8_t n = 0; n < 4; ++n) card.send({n, n});

    // The loop releases the second buffer, and the first is kept.
    std::vector<clop::Buffer> kept;
    std::vector<uint8_t> got;
    for (clop::Buffer &buffer : ring) {
        for (clop::Bytes record : buffer) got.insert(got.end(), record.begin(), record.end());
        if (!kept.empty()) break;
        kept.push_back(std::move(buffer));
    }
    CHECK((got == std::vector<uint8_t>{0, 0, 1, 1, 2, 2, 3, 3}));
    card.send({4});
    CHECK(ring.totals().lost == 1 && kept[0][1][0] == 1);
    CHECK(kept[0].detail(1).destination_port == 58913);
    CHECK(error_of([&] { kept[0].release_after(nullptr); }) == CLOP_ERROR_HANDLE);

    clop::Transmitter transmitter = card.device().transmitter();
    transmitter.send("yes", 3, clop::Address(kept[0].rows()[0]));
    CHECK(transmitter.flush() && transmitter.totals().sent == 1);
    clop_transmitted sent{};
    sent.struct_size = sizeof sent;
    OK(clop_card_take_transmitted(card.card, &sent));
    CHECK(std::string(sent.destination) == "192.0.2.1:5000");
    CHECK(clop::Address("fd00::7", 1).get()->sa_family == AF_INET6);
    CHECK(error_of([] { clop::Address("localhost", 1); }) == CLOP_ERROR_ARGUMENT);

    kept.clear();
    for (uint8_t n = 0; n < 4; ++n) card.send({n});
    ring.finish();
    CHECK(ring.wait() && ring.wait() && !ring.wait() && ring.has_ended());
    CHECK(ring.totals().lost == 1);
    clop::Ring moved = std::move(ring);
    CHECK(error_of([&] { ring.wait(); }) == CLOP_ERROR_HANDLE);
    CHECK(error_of([] { clop::Device("/dev/null/card"); }) == CLOP_ERROR_OPEN);
}

static void frames_and_merged_records() {
    Card card("assemble:key=u8@0,slot=0,slots=1,size=2,skip=1"), other("merge:key=u8@0");
    clop::Ring frames = card.device().register_ring(), events = other.device().register_ring();
    for (const Card *own : {&card, &other}) {
        own->send({7, 8, 9});
        OK(clop_card_end(own->card));
    }
    const clop::Buffer frame = *frames.wait(), event = *events.wait();
    CHECK(card.device().format().is_frame && clop::Frame(frame[0]).array[1] == 9);
    const clop::Merged merged(event[0]);
    CHECK(merged.key == 7 && merged.sources.size() == 1 && merged.sources[0].data[2] == 9);
    CHECK(error_of([&] { clop::Slice{frame[0]}; }) == CLOP_ERROR_ARGUMENT);
}

static void slices_and_the_look_back() {
    struct Hit {
        uint8_t time, charge;
    };
    Card card("hits:size=2,time=u8@0,slice=16,overlap=2,sources=2");
    clop::Ring ring = card.device().register_ring(ring_of(4, 64));
    card.send({40, 3, 20, 1, 33, 2});
    OK(clop_card_end(card.card));
    clop::Buffer buffer = *ring.wait();

    const clop::Slice slice(buffer[0]);
    CHECK(slice.record().data() == buffer.data().data() && slice.size() == 2);
    CHECK(slice.hits<Hit>()[1].charge == 2 && slice.times()[1] == 33 && slice->overlap == 1);
    CHECK(slice->start == 16 && slice->end == 32 && slice->overlap_end == 34 && slice->wrap == 256);
    CHECK(slice.sources()[slice.source_numbers()[0]].port == 5000 && slice.sources()[1].is_absent);
    CHECK(error_of([&] { slice.hits<uint32_t>(); }) == CLOP_ERROR_ARGUMENT);
    std::vector<uint8_t> shifted(1);
    shifted.insert(shifted.end(), buffer[0].begin(), buffer[0].end());
    const clop::Bytes odd(shifted.data() + 1, buffer[0].size());
    CHECK(error_of([&] { clop::Slice{odd}; }) == CLOP_ERROR_ARGUMENT);

    clop::LookBack look_back(ring);
    look_back.request(30, 11, 5);
    look_back.request(30, 100, 6);
    size_t slices = 0;
    for (const clop::Slice &own : look_back.slices(std::move(buffer))) slices += own.size() > 0;
    CHECK(slices == 2 && look_back.get(0, 16).coverage == clop::Coverage::too_old);
    CHECK(look_back.get(0, 17).coverage == clop::Coverage::partly_too_old);
    look_back.end();
    std::vector<clop::Answer> answers;
    for (clop::Answer &answer : look_back.answers()) answers.push_back(std::move(answer));
    CHECK(answers.size() == 2 && answers[0].tag == 5 && answers[0].slice().times()[1] == 40);
    CHECK(answers[0].coverage == clop::Coverage::incomplete);
    CHECK(answers[1].coverage == clop::Coverage::not_yet);
    CHECK(error_of([&] { look_back.slices(std::move(buffer)); }) == CLOP_ERROR_HANDLE);
}

int main() {
    buffers_are_owned();
    frames_and_merged_records();
    slices_and_the_look_back();
}
