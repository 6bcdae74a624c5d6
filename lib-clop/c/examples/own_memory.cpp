// Receives into its own vectors, and prints each record's channel, sender port and length.
#include <clop.hpp>

#include <iostream>
#include <vector>

int main() try {
    constexpr size_t size = 1 << 20;
    std::vector<std::vector<uint8_t>> memory(64, std::vector<uint8_t>(size));
    std::vector<void *> addresses;
    for (auto &piece : memory) addresses.push_back(piece.data());

    clop_config config{};
    config.buffers = addresses.size();
    config.size = size;
    config.memory = addresses.data();
    clop::Ring ring = clop::Device().register_ring(config); // given up before `memory` is

    for (const clop::Buffer &buffer : ring) {
        for (const clop_row &row : buffer.rows())
            std::cout << row.channel << ' ' << row.port << ' ' << row.length << '\n';
        if (!std::cout.flush()) throw std::runtime_error("cannot write to stdout");
    }
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
