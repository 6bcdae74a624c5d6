// clop for C++17: owning types over clop.h, whose comments describe each call and field.
//
//     clop::Ring ring = clop::Device().register_ring();
//     for (clop::Buffer &buffer : ring)
//         for (clop::Bytes record : buffer) trigger(record);
//
// An owner can be moved, and gives its handle up when it is destroyed, in any order. `get` gives
// that handle to a function of clop.h. Every failure throws clop::Error.

#ifndef CLOP_HPP
#define CLOP_HPP

#include <arpa/inet.h>
#include <clop.h>

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace clop {

struct Error : std::runtime_error {
    Error(int result, const std::string &message) : runtime_error(message), code(result) {}
    // One of CLOP_ERROR_*.
    int code;
};

// Throws if a function of clop.h has failed.
inline int check(int result) {
    if (result < 0) throw Error(result, clop_last_error());
    return result;
}

// A read-only view. In C++20 it converts to std::span.
template <class T> class Span {
  public:
    Span() = default;
    Span(const T *first, size_t count) : data_(first), size_(count) {}
    const T *data() const { return data_; }
    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    const T *begin() const { return data_; }
    const T *end() const { return data_ + size_; }
    const T &operator[](size_t n) const { return data_[n]; }

  private:
    const T *data_ = nullptr;
    size_t size_ = 0;
};

using Bytes = Span<uint8_t>;

namespace detail {

template <class T> T sized(T value = {}) {
    value.struct_size = sizeof value;
    return value;
}

// What a function of clop.h writes into its last argument, or nothing if it answers otherwise.
template <class T, class Function, class... Arguments>
std::optional<T> ask(Function call, Arguments... arguments) {
    T found = sized<T>();
    return check(call(arguments..., &found)) == CLOP_OK ? std::optional(found) : std::nullopt;
}

inline uint64_t nanoseconds(std::chrono::nanoseconds time) {
    return time.count() > 0 ? static_cast<uint64_t>(time.count()) : 0;
}

template <class T, int (*give_up)(T *)> class Owner {
  public:
    T *get() const { return handle_.get(); }

  protected:
    struct GiveUp {
        void operator()(T *handle) const { give_up(handle); }
    };

    template <class Function, class... Arguments> void open(Function call, Arguments... arguments) {
        T *handle;
        check(call(arguments..., &handle));
        handle_.reset(handle);
    }

    std::unique_ptr<T, GiveUp> handle_;
};

struct End {};

// For range-for: gives what `next` returns, until that is nothing.
template <class Next> class Each {
  public:
    explicit Each(Next next) : next_(std::move(next)) {}
    Each begin() const { return std::move(++Each(next_)); }
    End end() const { return {}; }
    auto &operator*() { return *item_; }
    bool operator!=(End) const { return item_.has_value(); }
    Each &operator++() {
        item_.reset(); // A ring may need this buffer to make the next.
        item_ = next_();
        return *this;
    }

  private:
    Next next_;
    std::invoke_result_t<Next &> item_;
};

} // namespace detail

// A held buffer. Destroying it releases it, and a range-for gives its records.
class Buffer : public detail::Owner<clop_buffer, clop_release> {
  public:
    explicit Buffer(const clop_event &filled) : event_(filled) { handle_.reset(filled.buffer); }

    const clop_event &event() const { return event_; }
    Span<clop_row> rows() const { return {event_.rows, event_.records}; }

    // The records, back to back.
    Bytes data() const {
        if (!event_.data)
            throw Error(CLOP_ERROR_ARGUMENT, "the buffer is on a GPU: use its event's gpu_data");
        return {event_.data, event_.bytes};
    }

    size_t size() const { return event_.records; }
    Bytes operator[](size_t n) const { return {data().data() + rows()[n].offset, rows()[n].length}; }

    auto begin() const {
        auto next = [this, n = size_t{0}]() mutable {
            return n < size() ? std::optional((*this)[n++]) : std::nullopt;
        };
        return detail::Each(next).begin();
    }
    detail::End end() const { return {}; }

    // It needs CLOP_DETAILS.
    clop_detail detail(size_t n) const {
        return *detail::ask<clop_detail>(clop_get_detail, &event_, n);
    }

    // On a GPU: releases it once `stream` has done the work that it has now.
    void release_after(void *stream) { hand_over(clop_release_after(get(), stream)); }

  private:
    friend class LookBack;

    void hand_over(int result) {
        if (result != CLOP_ERROR_HANDLE) static_cast<void>(handle_.release());
        check(result);
    }

    clop_event event_;
};

// A registered CLOP. A range-for gives each buffer to the end of the stream, and releases it as it
// moves on, unless the loop has moved it away.
class Ring : public detail::Owner<clop_ring, clop_deregister> {
  public:
    // Nothing means the end of the stream.
    std::optional<Buffer> wait() { return wait_ns(CLOP_FOREVER); }

    // Nothing means that the time ran out, unless the ring `has_ended`.
    std::optional<Buffer> wait_for(std::chrono::nanoseconds timeout) {
        return wait_ns(detail::nanoseconds(timeout));
    }

    bool has_ended() const { return has_ended_; }
    int fd() const { return check(clop_fd(get())); }
    void finish() const { check(clop_finish(get())); }

    clop_totals totals() const { return *detail::ask<clop_totals>(clop_get_totals, get()); }

    auto begin() {
        return detail::Each([this] { return wait(); }).begin();
    }
    detail::End end() const { return {}; }

  private:
    friend class Device;

    std::optional<Buffer> wait_ns(uint64_t timeout) {
        auto event = detail::sized<clop_event>();
        int result = check(clop_wait(get(), timeout, &event));
        has_ended_ = result == CLOP_END;
        return result == CLOP_OK ? std::optional(Buffer(event)) : std::nullopt;
    }

    bool has_ended_ = false;
};

// Where a datagram goes.
class Address {
  public:
    // Such as "10.0.0.7" or "fd00::7".
    Address(const std::string &ip, uint16_t port) {
        if (inet_pton(AF_INET, ip.c_str(), &v4_.sin_addr) == 1) {
            v4_.sin_family = AF_INET;
        } else if (inet_pton(AF_INET6, ip.c_str(), &v6_.sin6_addr) == 1) {
            v6_.sin6_family = AF_INET6;
        } else {
            throw Error(CLOP_ERROR_ARGUMENT, "`" + ip + "` is no IP address: give it in numbers");
        }
        v4_.sin_port = v6_.sin6_port = htons(port);
    }

    // A record's sender.
    explicit Address(const clop_row &row) : Address(text_of(row), row.port) {}

    const sockaddr *get() const {
        return v4_.sin_family ? reinterpret_cast<const sockaddr *>(&v4_)
                              : reinterpret_cast<const sockaddr *>(&v6_);
    }
    socklen_t size() const { return v4_.sin_family ? sizeof v4_ : sizeof v6_; }

  private:
    static std::string text_of(const clop_row &row) {
        char text[INET6_ADDRSTRLEN];
        const std::string ip = inet_ntop(AF_INET6, row.address, text, sizeof text);
        return ip.rfind("::ffff:", 0) == 0 ? ip.substr(7) : ip;
    }

    sockaddr_in v4_{};
    sockaddr_in6 v6_{};
};

// A queue for sending UDP through the card.
class Transmitter : public detail::Owner<clop_transmitter, clop_close_transmitter> {
  public:
    void send(const void *payload, size_t length, const Address &to) const {
        check(clop_send(get(), payload, length, to.get(), to.size()));
    }

    // Whether the card has sent or dropped all that is queued, in that time.
    bool flush(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) const {
        return check(clop_flush(get(), detail::nanoseconds(timeout))) == CLOP_OK;
    }

    clop_transmit_totals totals() const {
        return *detail::ask<clop_transmit_totals>(clop_get_transmit_totals, get());
    }

  private:
    friend class Device;
};

// A connection to a card. A configuration needs no `struct_size` here.
class Device : public detail::Owner<clop_device, clop_close> {
  public:
    explicit Device(const char *path = nullptr) { open(clop_open, path); }

    Ring register_ring(clop_config config = {}) const {
        Ring ring;
        config = detail::sized(config);
        ring.open(clop_register, get(), &config);
        return ring;
    }

    Ring register_gpu(unsigned gpu, clop_config config = {}) const {
        Ring ring;
        config = detail::sized(config);
        ring.open(clop_register_gpu, get(), &config, gpu);
        return ring;
    }

    Transmitter transmitter(clop_transmit_config config = {}) const {
        Transmitter made;
        config = detail::sized(config);
        made.open(clop_open_transmitter, get(), &config);
        return made;
    }

    int channels() const { return check(clop_channels(get())); }
    void start() const { check(clop_start(get())); }

    clop_format format(uint16_t channel = 0) const {
        return *detail::ask<clop_format>(clop_get_format, get(), channel);
    }

    std::string stats_json() const {
        const char *json;
        check(clop_stats_json(get(), &json));
        return json;
    }
};

// A view of a record from `assemble`.
struct Frame : clop_frame {
    explicit Frame(Bytes record)
        : clop_frame(*detail::ask<clop_frame>(clop_read_frame, record.data(), record.size())) {}
};

// A view of a record from `merge` or `na62-mep`.
struct Merged : clop_merged {
    explicit Merged(Bytes record) : clop_merged(detail::sized<clop_merged>()) {
        check(clop_read_merged(record.data(), record.size(), this, nullptr, 0));
        sources.resize(fragments + absent);
        check(clop_read_merged(record.data(), record.size(), this, sources.data(), sources.size()));
    }

    // Those with a fragment, and then the absent ones.
    std::vector<clop_source> sources;
};

// A view of a record from `hits`.
class Slice {
  public:
    explicit Slice(const clop_slice &filled) : slice_(filled) {}
    explicit Slice(Bytes whole)
        : slice_(*detail::ask<clop_slice>(clop_read_slice, whole.data(), whole.size())) {}

    // The hits, with the overlap, as structs of your own.
    template <class Hit> Span<Hit> hits() const {
        static_assert(std::is_trivially_copyable_v<Hit> && alignof(Hit) <= 8);
        if (size() > 0 && sizeof(Hit) != slice_.size)
            throw Error(CLOP_ERROR_ARGUMENT, "the struct has " + std::to_string(sizeof(Hit)) +
                                                 " bytes, and a hit has " +
                                                 std::to_string(slice_.size) + ": is it packed?");
        return {reinterpret_cast<const Hit *>(slice_.data), size()};
    }

    Span<uint64_t> times() const { return {slice_.times, size()}; }
    Span<uint16_t> source_numbers() const { return {slice_.source_numbers, size()}; }
    Span<clop_hit_source> sources() const { return {slice_.sources, slice_.source_count}; }
    Bytes record() const { return {slice_.data, slice_.length}; }
    size_t size() const { return slice_.hits; }

    // Its other fields, as in `slice->start`.
    const clop_slice *operator->() const { return &slice_; }

  private:
    clop_slice slice_;
};

enum class Coverage {
    whole = CLOP_WHOLE,
    incomplete = CLOP_INCOMPLETE,
    not_yet = CLOP_NOT_YET,
    partly_too_old = CLOP_PARTLY_TOO_OLD,
    too_old = CLOP_TOO_OLD,
};

// The hits in a window of time. It is a copy, so it keeps no buffer from the card.
struct Answer {
    explicit Answer(const clop_answer &lent)
        : tag(lent.tag), coverage(static_cast<Coverage>(lent.coverage)),
          record(lent.record, lent.record + lent.length) {}

    Slice slice() const & { return Slice(Bytes(record.data(), record.size())); }
    Slice slice() const && = delete;

    uint64_t tag;
    Coverage coverage;
    std::vector<uint8_t> record;
};

// Holds the latest slices of one `hits` stage, in a quarter of the ring's buffers.
class LookBack : public detail::Owner<clop_look_back, clop_close_look_back> {
  public:
    explicit LookBack(const Ring &ring) { open(clop_open_look_back, ring.get()); }

    // Takes the ring's next buffer, and gives its slices to a range-for. Give it every buffer.
    auto slices(Buffer buffer) {
        buffer.hand_over(clop_look_back_push(get(), buffer.get()));
        return detail::Each([this] {
            auto slice = detail::ask<clop_slice>(clop_look_back_next_slice, get());
            return std::optional<Slice>(slice);
        });
    }

    void request(uint64_t start, uint64_t length, uint64_t tag = 0) {
        check(clop_look_back_request(get(), start, length, tag));
    }

    // Gives the answers that are ready to a range-for.
    auto answers() {
        return detail::Each([this] {
            auto lent = detail::ask<clop_answer>(clop_look_back_next_answer, get());
            return std::optional<Answer>(lent);
        });
    }

    using Owner::get;

    // What it has of that window now.
    Answer get(uint64_t start, uint64_t length) {
        return Answer(*detail::ask<clop_answer>(clop_look_back_get, get(), start, length));
    }

    // Says that the stream has ended.
    void end() { check(clop_look_back_end(get())); }
};

} // namespace clop

#endif // CLOP_HPP
