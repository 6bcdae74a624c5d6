// Receives into its own vectors, and prints each record's channel, sender port and length.
#include <clop.h>

#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

template <class T> using Handle = std::unique_ptr<T, int (*)(T *)>;

static int check(int result) {
    if (result < 0) throw std::runtime_error(clop_last_error());
    return result;
}

int main() try {
    constexpr size_t size = 1 << 20;
    std::vector<std::vector<uint8_t>> memory(64, std::vector<uint8_t>(size));
    std::vector<void *> addresses;
    for (auto &piece : memory) addresses.push_back(piece.data());

    clop_device *opened;
    check(clop_open(nullptr, &opened));
    Handle<clop_device> device(opened, clop_close);

    clop_config config{};
    config.struct_size = sizeof config;
    config.buffers = addresses.size();
    config.size = size;
    config.memory = addresses.data();
    clop_ring *registered;
    check(clop_register(device.get(), &config, &registered));
    Handle<clop_ring> ring(registered, clop_deregister); // given up before `memory` is

    clop_event event{};
    event.struct_size = sizeof event;
    while (check(clop_wait(ring.get(), CLOP_FOREVER, &event)) == CLOP_OK) {
        Handle<clop_buffer> held(event.buffer, clop_release);
        for (const clop_row *row = event.rows; row < event.rows + event.records; ++row)
            std::cout << row->channel << ' ' << row->port << ' ' << row->length << '\n';
        if (!std::cout.flush()) throw std::runtime_error("cannot write to stdout");
    }
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
