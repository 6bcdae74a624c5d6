// A coincidence trigger: trigger ADDRESS PORT > events.bin
//
// It sends each event's time to that address, and writes the 2 us of hits around it. trigger.py
// does the same. See docs/guides/hits.md.
#include <clop.hpp>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>

struct Hit {
    uint32_t time;
    uint16_t channel, charge;
};

// An event: so many boards have a hit of this charge, within this many ns from the first.
constexpr uint64_t BOARDS = 3, CHARGE = 100, WINDOW = 50;
constexpr uint64_t KEPT = 2000;

class Trigger {
  public:
    // The events that begin in a slice. Its overlap completes those at its end.
    std::vector<uint64_t> find(const clop::Slice &slice) {
        if (slice->is_stray) return {};
        if (slice->run != run) ready = 0;
        if (slice->run != run || slice->start != start) large.clear();
        run = slice->run, start = slice->start;
        const auto hits = slice.hits<Hit>();
        for (size_t n = 0; n < hits.size(); ++n)
            if (hits[n].charge >= CHARGE)
                large.emplace_back(slice.times()[n], slice.source_numbers()[n]);
        if (slice->has_more) return {};

        if (!std::is_sorted(large.begin(), large.end())) std::sort(large.begin(), large.end());
        std::vector<uint64_t> events;
        for (size_t first = 0, end = 0; first < large.size(); ++first) {
            const uint64_t time = large[first].first;
            while (end < large.size() && large[end].first < time + WINDOW) ++end;
            if (end < first + BOARDS || time < ready || time >= slice->end) continue;
            std::set<uint16_t> boards;
            for (size_t n = first; n < end; ++n) boards.insert(large[n].second);
            if (boards.size() >= BOARDS) {
                events.push_back(time);
                ready = time + WINDOW;
            }
        }
        return events;
    }

  private:
    uint32_t run = 0;
    uint64_t start = 0;
    // The times and boards of the slice's large hits, from all of its parts.
    std::vector<std::pair<uint64_t, uint16_t>> large;
    // The end of the last event's window. No other begins before it.
    uint64_t ready = 0;
};

static void write(const void *bytes, size_t length) {
    std::cout.write(static_cast<const char *>(bytes), length);
}

static void save(clop::LookBack &look_back) {
    for (const clop::Answer &answer : look_back.answers()) {
        const struct {
            uint64_t time;
            uint32_t coverage, length;
        } header{answer.tag, uint32_t(answer.coverage), uint32_t(answer.record.size())};
        write(&header, sizeof header);
        write(answer.record.data(), answer.record.size());
    }
    if (!std::cout.flush()) throw std::runtime_error("cannot write to stdout");
}

int main(int count, char **arguments) try {
    const int port = count == 3 ? std::atoi(arguments[2]) : 0;
    if (port < 1 || port > 65535) throw std::runtime_error("usage: trigger ADDRESS PORT > events.bin");
    const clop::Address to(arguments[1], port);

    clop::Device device;
    clop::Transmitter transmitter = device.transmitter();
    clop::Ring ring = device.register_ring();
    clop::LookBack look_back(ring);
    Trigger trigger;
    for (clop::Buffer &buffer : ring) {
        for (const clop::Slice &slice : look_back.slices(std::move(buffer))) {
            for (uint64_t time : trigger.find(slice)) {
                transmitter.send(&time, sizeof time, to);
                look_back.request(time - KEPT / 2, KEPT, time);
            }
        }
        save(look_back);
    }
    look_back.end();
    save(look_back);
    transmitter.flush();
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
