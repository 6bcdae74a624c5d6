// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Steers UDP for the declared ports into AF_XDP sockets, and leaves all else to the kernel.
//
// It must pick the same frames as the card's parser, nanet-emu/src/protocol/mod.rs. It judges by
// the headers alone: a frame whose lengths lie is still ours, and the card counts it as malformed.
//
// No system header is included, so that clang is all it takes to build.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

// From the kernel's uapi/linux/bpf.h.
struct xdp_md {
    u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index;
};
enum { XDP_PASS = 2, XDP_REDIRECT = 4 };
enum { MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_XSKMAP = 17 };
static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const redirect_map)(void *map, u64 key, u64 otherwise) = (void *)51;

// BTF describes a map through the types of these members.
#define MAP(name, kind, entries, value_type) \
    struct {                                 \
        int (*type)[kind];                   \
        int (*max_entries)[entries];         \
        u32 *key;                            \
        value_type *value;                   \
    } name SECTION(".maps")

MAP(channel_of_port, MAP_ARRAY, 65536, u32); // the channel plus one; zero for a foreign port
MAP(redirects, MAP_PERCPU_ARRAY, 64, u64);   // by channel
MAP(fragmented, MAP_PERCPU_ARRAY, 64, u64);  // datagrams left to the kernel, by channel
MAP(unserved, MAP_PERCPU_ARRAY, 64, u64);    // those on a queue without a socket, by channel
MAP(sockets, MAP_XSKMAP, 1024, u32);         // by receive queue

enum { IPV4 = 0x0800, IPV6 = 0x86dd, VLAN = 0x8100, SERVICE_VLAN = 0x88a8 };
enum { HOP_BY_HOP = 0, UDP = 17, ROUTING = 43, FRAGMENT = 44, DESTINATION_OPTIONS = 60 };
enum { MAX_VLAN_TAGS = 2, MAX_IPV6_EXTENSIONS = 3 };

INLINE u16 big_endian(const u8 *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

INLINE void count(void *counters, u32 channel)
{
    u64 *counter = map_lookup_elem(counters, &channel);
    if (counter)
        *counter += 1;
}

// These find the UDP header. Of a fragmented datagram, only the first fragment has one.

INLINE const u8 *udp_in_ipv4(const u8 *ip, const u8 *end, int *is_fragment)
{
    if (ip + 20 > end || ip[0] >> 4 != 4 || ip[9] != UDP)
        return 0;
    if (big_endian(ip + 6) & 0x1fff)
        return 0;
    *is_fragment = ip[6] & 0x20;
    u32 header = (ip[0] & 0x0f) * 4;
    return header < 20 ? 0 : ip + header;
}

INLINE const u8 *udp_in_ipv6(const u8 *ip, const u8 *end, int *is_fragment)
{
    if (ip + 40 > end || ip[0] >> 4 != 6)
        return 0;
    u8 next = ip[6];
    const u8 *header = ip + 40;
#pragma unroll
    for (int i = 0; i < MAX_IPV6_EXTENSIONS; i++) {
        if (next != HOP_BY_HOP && next != ROUTING && next != DESTINATION_OPTIONS)
            break;
        if (header + 2 > end)
            return 0;
        next = header[0];
        header += (header[1] + 1) * 8;
    }
    if (next == FRAGMENT) {
        if (header + 8 > end || big_endian(header + 2) >> 3)
            return 0;
        *is_fragment = 1;
        next = header[0];
        header += 8;
    }
    return next == UDP ? header : 0;
}

INLINE int steer_frame(struct xdp_md *frame)
{
    const u8 *end = (const u8 *)(long)frame->data_end;
    const u8 *ip = (const u8 *)(long)frame->data + 14;
    if (ip > end)
        return XDP_PASS;
    u16 type = big_endian(ip - 2);
#pragma unroll
    for (int i = 0; i < MAX_VLAN_TAGS; i++) {
        if (type != VLAN && type != SERVICE_VLAN)
            break;
        if (ip + 4 > end)
            return XDP_PASS;
        type = big_endian(ip + 2);
        ip += 4;
    }

    int is_fragment = 0;
    const u8 *udp = type == IPV4   ? udp_in_ipv4(ip, end, &is_fragment)
                    : type == IPV6 ? udp_in_ipv6(ip, end, &is_fragment)
                                   : 0;
    if (!udp || udp + 8 > end)
        return XDP_PASS;
    u32 port = big_endian(udp + 2);
    const u32 *entry = map_lookup_elem(&channel_of_port, &port);
    if (!entry || !*entry)
        return XDP_PASS;

    // What is passed on reaches the side socket: a datagram that the kernel must reassemble
    // first, or one on a queue that has no AF_XDP socket.
    u32 channel = *entry - 1;
    if (is_fragment) {
        count(&fragmented, channel);
        return XDP_PASS;
    }
    int verdict = redirect_map(&sockets, frame->rx_queue_index, XDP_PASS);
    if (verdict == XDP_REDIRECT)
        count(&redirects, channel);
    else
        count(&unserved, channel);
    return verdict;
}

SECTION("xdp.frags") int steer(struct xdp_md *frame)
{
    return steer_frame(frame);
}

// For kernels and drivers that refuse a program for frames in several pieces.
SECTION("xdp") int steer_single(struct xdp_md *frame)
{
    return steer_frame(frame);
}

char licence[] SECTION("license") = "Dual MIT/GPL";
