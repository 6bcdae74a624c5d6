// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Steers UDP for the declared ports into AF_XDP sockets, and leaves all else to the kernel.
//
// It must pick the same frames as the card's parser, nanet-engine/src/protocol/mod.rs. It judges by
// the headers alone: a frame with wrong lengths is still steered, and counted as malformed.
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
enum { XDP_DROP = 1, XDP_PASS = 2, XDP_REDIRECT = 4 };
enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_LRU_HASH = 9, MAP_XSKMAP = 17 };
enum { IF_ABSENT = 1 };
static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const map_update_elem)(void *map, const void *key, const void *value,
                                     u64 flags) = (void *)2;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static long (*const csum_diff)(void *from, u32 from_size, void *to, u32 to_size,
                               u32 seed) = (void *)28;
static long (*const redirect_map)(void *map, u64 key, u64 otherwise) = (void *)51;
static long (*const xdp_adjust_meta)(struct xdp_md *frame, int delta) = (void *)54;
static u64 (*const xdp_get_buff_len)(struct xdp_md *frame) = (void *)188;
static long (*const xdp_load_bytes)(struct xdp_md *frame, u32 at, void *to, u32 size) = (void *)189;
// No helper has this number. The loader puts bpf_xdp_metadata_rx_timestamp in its place.
static int (*const rx_timestamp)(struct xdp_md *frame, u64 *time) = (void *)0x7fff;

// ebpf/src/maps.rs has the same structures. A set of channels is a bit mask.

struct queue {
    u64 channels;
    u64 max_frame; // the longest frame that its socket takes; zero for any
    u64 has_bundles; // whether a frame may be several datagrams of a sender on this host
};

// IPv4 addresses are mapped, as ::ffff:a.b.c.d.
struct address {
    u32 words[4];
};

struct membership {
    struct address group;
    struct address source; // zero for any
};

struct counters {
    u64 redirects, fragmented, oversize, unserved, unclaimed, foreign, bundled;
};

// The program alone uses these three.

struct ends {
    struct address source, destination;
};

struct datagram_id {
    struct ends ends;
    u32 id;
};

// What has come under one IP id. Lengths and offsets are in bytes of the IP payload.
struct datagram {
    u64 time;           // of the latest fragment
    u32 verdict, queue; // of the first fragment. The verdict is zero until then, and once all came
    u32 next;           // all has come up to here,
    u32 ahead;          // and this much beyond
    u32 end;            // zero until the last fragment
    u32 early_sum;      // of the fragments that came before the first
    u8 is_after_last;   // whether the latest of those was a last one
    u8 is_repeated;     // whether the id has had a first fragment
};

// BTF describes a map through the types of these members.
#define MAP(name, kind, entries, key_type, value_type) \
    struct {                                           \
        int (*type)[kind];                             \
        int (*max_entries)[entries];                   \
        key_type *key;                                 \
        value_type *value;                             \
    } name SECTION(".maps")

MAP(ports, MAP_ARRAY, 65536, u32, u64); // the channels that take each port
MAP(queues, MAP_ARRAY, 1024, u32, struct queue);
MAP(sockets, MAP_XSKMAP, 1024, u32, u32); // by receive queue
MAP(addresses, MAP_HASH, 4096, struct address, u8); // the host's own, and its broadcast addresses
MAP(groups, MAP_HASH, 4096, struct membership, u64); // the channels that have joined each
enum { ANY_ADDRESS, ANY_GROUP };
MAP(wildcards, MAP_ARRAY, 2, u32, u64); // the channels that take those
MAP(foreigners, MAP_HASH, 16, struct address, u64); // the first that channels did not take
// Few enough that an id is forgotten before a counter of 16 bits comes back to it.
MAP(datagrams, MAP_LRU_HASH, 16384, struct datagram_id, struct datagram);
// Those that have sent fragments to a channel, and whether the NIC parts these among its queues.
MAP(senders, MAP_LRU_HASH, 16384, struct ends, u8);
MAP(counters, MAP_PERCPU_ARRAY, 64, u32, struct counters); // by channel
MAP(not_ip, MAP_PERCPU_ARRAY, 1, u32, u64); // frames, which the kernel may count as dropped

enum { IPV4 = 0x0800, IPV6 = 0x86dd, VLAN = 0x8100, SERVICE_VLAN = 0x88a8 };
enum { HOP_BY_HOP = 0, UDP = 17, ROUTING = 43, FRAGMENT = 44, DESTINATION_OPTIONS = 60 };
enum { MAX_VLAN_TAGS = 2, MAX_IPV6_EXTENSIONS = 3 };
enum { FRAGMENT_TIMEOUT_NS = 1000000000 };

// What a variant of the program may use. A kernel refuses one that calls what it lacks.
enum { FRAGS = 1, TIMESTAMP = 2, QUEUE_TIME = 4 };

// A packet of UDP. Only at offset zero does its payload start with the UDP header.
struct packet {
    struct datagram_id key;
    const u8 *payload;
    u32 offset, length;
    u8 is_group, is_fragment, is_last;
};

INLINE u16 big_endian(const u8 *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

// The counters of the lowest of `channels`.
INLINE struct counters *counters_of(u64 channels)
{
    // BPF has no instruction that counts trailing zeros.
    u32 channel = 0;
#pragma unroll
    for (u32 width = 32; width; width /= 2)
        if (!(channels >> channel << (64 - width)))
            channel += width;
    return map_lookup_elem(&counters, &channel);
}

#define COUNT(channels, name)                         \
    do {                                              \
        struct counters *own = counters_of(channels); \
        if (own)                                      \
            own->name++;                              \
    } while (0)

INLINE u64 channels_at(void *map, const void *key)
{
    const u64 *channels = map_lookup_elem(map, key);
    return channels ? *channels : 0;
}

// Those of `channels` that take a packet's destination, as their sockets would.
INLINE u64 listeners(u64 channels, const struct packet *packet)
{
    const struct ends *ends = &packet->key.ends;
    u32 kind = packet->is_group ? ANY_GROUP : ANY_ADDRESS;
    u64 listening = channels_at(&wildcards, &kind);
    if (!(channels & ~listening))
        return channels;
    if (!packet->is_group)
        return map_lookup_elem(&addresses, &ends->destination) ? channels : channels & listening;
    struct membership key = {.group = ends->destination};
    listening |= channels_at(&groups, &key);
    key.source = ends->source;
    return channels & (listening | channels_at(&groups, &key));
}

// The NIC's receive time, or zero.
INLINE u64 nic_time(struct xdp_md *frame)
{
    u64 time = 0;
    return rx_timestamp(frame, &time) ? 0 : time;
}

// Adds eight bytes to the metadata before the frame, if the driver has room for any.
INLINE void stamp(struct xdp_md *frame, u64 time)
{
    if (xdp_adjust_meta(frame, -(int)sizeof time))
        return;
    u64 *before = (u64 *)(long)frame->data_meta;
    if ((void *)(before + 1) <= (void *)(long)frame->data)
        *before = time;
}

// These fill `packet` in, and say whether it is UDP.

INLINE int parse_ipv4(const u8 *ip, const u8 *end, struct packet *packet)
{
    if (ip + 20 > end || ip[0] >> 4 != 4 || ip[9] != UDP)
        return 0;
    const u8 mapped[4] = {0, 0, 0xff, 0xff};
    struct ends *ends = &packet->key.ends;
    __builtin_memcpy(&ends->source.words[2], mapped, 4);
    __builtin_memcpy(&ends->source.words[3], ip + 12, 4);
    __builtin_memcpy(&ends->destination.words[2], mapped, 4);
    __builtin_memcpy(&ends->destination.words[3], ip + 16, 4);
    u32 header = (ip[0] & 0x0f) * 4;
    packet->key.id = big_endian(ip + 4);
    packet->payload = ip + header;
    packet->offset = (big_endian(ip + 6) & 0x1fff) * 8;
    packet->length = (u16)(big_endian(ip + 2) - header);
    packet->is_group = ip[16] >> 4 == 0xe;
    packet->is_fragment = (big_endian(ip + 6) & 0x3fff) != 0;
    packet->is_last = !(ip[6] & 0x20);
    return header >= 20;
}

INLINE int parse_ipv6(const u8 *ip, const u8 *end, struct packet *packet)
{
    if (ip + 40 > end || ip[0] >> 4 != 6)
        return 0;
    __builtin_memcpy(&packet->key.ends, ip + 8, 32);
    packet->is_group = ip[24] == 0xff;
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
        if (header + 8 > end)
            return 0;
        __builtin_memcpy(&packet->key.id, header + 4, 4);
        packet->offset = big_endian(header + 2) & ~7;
        packet->length = (u16)(big_endian(ip + 4) + 40 - (header + 8 - ip));
        packet->is_fragment = 1;
        packet->is_last = !(header[3] & 1);
        next = header[0];
        header += 8;
    }
    packet->payload = header;
    return next == UDP;
}

INLINE int parse(struct xdp_md *frame, struct packet *packet)
{
    const u8 *end = (const u8 *)(long)frame->data_end;
    const u8 *ip = (const u8 *)(long)frame->data + 14;
    if (ip > end)
        return 0;
    u16 type = big_endian(ip - 2);
#pragma unroll
    for (int i = 0; i < MAX_VLAN_TAGS; i++) {
        if (type != VLAN && type != SERVICE_VLAN)
            break;
        if (ip + 4 > end)
            return 0;
        type = big_endian(ip + 2);
        ip += 4;
    }
    if (type == IPV4)
        return parse_ipv4(ip, end, packet);
    if (type == IPV6)
        return parse_ipv6(ip, end, packet);
    u64 *count = map_lookup_elem(&not_ip, &(u32){0});
    if (count)
        ++*count;
    return 0;
}

// The channels that want a datagram, which starts at `udp`.
INLINE u64 takers(const struct packet *packet, const u8 *udp)
{
    u64 of_port = channels_at(&ports, &(u32){big_endian(udp + 2)});
    u64 wanted = of_port ? listeners(of_port, packet) : 0;
    if (of_port && !wanted) {
        COUNT(of_port, foreign);
        const struct address *destination = &packet->key.ends.destination;
        if (!map_lookup_elem(&foreigners, destination))
            map_update_elem(&foreigners, destination, &of_port, IF_ABSENT);
    }
    return wanted;
}

// Adds the pseudo-header of the datagram that starts at `udp` to a sum of the Internet checksum.
INLINE u32 add_pseudo_header(struct packet *packet, const u8 *udp, u32 sum)
{
    u8 rest[4] __attribute__((aligned(4))) = {0, UDP, udp[4], udp[5]};
    sum = csum_diff(0, 0, &packet->key.ends, sizeof packet->key.ends, sum);
    return csum_diff(0, 0, rest, sizeof rest, sum);
}

// Whether a sender's offload is yet to finish the checksum, as it is for every bundle.
INLINE int is_unfinished(struct packet *packet, const u8 *udp)
{
    u16 checksum;
    __builtin_memcpy(&checksum, udp + 6, sizeof checksum);
    return checksum && add_pseudo_header(packet, udp, (u16)~checksum) % 0xffff == 0;
}

// Sends a frame that channels want to its queue's socket. What is passed reaches the side socket.
INLINE u32 redirect(struct xdp_md *frame, struct packet *packet, const u8 *udp, u64 wanted,
                    int features)
{
    u32 index = frame->rx_queue_index;
    const struct queue *queue = map_lookup_elem(&queues, &index);
    // No two channels have the same port and queue, so this leaves at most one.
    u64 channel = queue ? wanted & queue->channels : wanted;
    if (!channel) {
        COUNT(wanted, unclaimed);
        return XDP_DROP;
    }
    // Only the kernel knows where a bundle's datagrams end.
    if (queue && queue->has_bundles && !packet->is_fragment && is_unfinished(packet, udp)) {
        COUNT(channel, bundled);
        return XDP_PASS;
    }
    if (queue && queue->max_frame) {
        u64 length = features & FRAGS ? xdp_get_buff_len(frame) : frame->data_end - frame->data;
        if (length > queue->max_frame) {
            COUNT(channel, oversize);
            return XDP_PASS;
        }
    }
    if (redirect_map(&sockets, index, XDP_PASS) != XDP_REDIRECT) {
        COUNT(channel, unserved);
        return XDP_PASS;
    }
    // The card counts a fragmented datagram, when it has joined it or given up.
    if (!packet->is_fragment)
        COUNT(channel, redirects);
    return XDP_REDIRECT;
}

// Only the first fragment has a port, so the others go where it went. Those that come before it
// may be the host's own, and go to the kernel. The first must then follow them there, unless they
// are what is left of an earlier datagram with the same id: the kernel would splice the two.

INLINE struct datagram *datagram_of(const struct packet *packet)
{
    struct datagram *datagram = map_lookup_elem(&datagrams, &packet->key);
    if (!datagram) {
        map_update_elem(&datagrams, &packet->key, &(struct datagram){}, IF_ABSENT);
        if (!(datagram = map_lookup_elem(&datagrams, &packet->key)))
            return 0;
    }
    u64 now = ktime_get_ns();
    if (now - datagram->time > FRAGMENT_TIMEOUT_NS)
        *datagram = (struct datagram){.is_repeated = datagram->is_repeated};
    datagram->time = now;
    return datagram;
}

INLINE void start_over(struct datagram *datagram)
{
    datagram->verdict = datagram->next = datagram->ahead = datagram->end = datagram->early_sum = 0;
}

INLINE void add_fragment(struct datagram *datagram, const struct packet *packet)
{
    if (packet->offset == datagram->next)
        datagram->next += packet->length;
    else if (packet->offset > datagram->next)
        datagram->ahead += packet->length;
    if (packet->is_last)
        datagram->end = packet->offset + packet->length;
    if (datagram->verdict && datagram->end && datagram->next + datagram->ahead >= datagram->end)
        start_over(datagram);
}

// Adds a fragment of up to 9 KiB to a sum of the Internet checksum.
INLINE u32 add_to_sum(struct xdp_md *frame, const struct packet *packet, u32 sum)
{
    u64 chunk[32];
    u32 at = packet->payload - (const u8 *)(long)frame->data;
    for (u32 done = 0; done < 9216 && done < packet->length; done += sizeof chunk) {
        u64 last = packet->length - done - 1;
        last = last < sizeof chunk ? last : sizeof chunk - 1;
        // An older verifier must see from the arithmetic itself that the size is not zero.
        asm volatile("" : "+r"(last));
        __builtin_memset(chunk, 0, sizeof chunk);
        if (xdp_load_bytes(frame, at + done, chunk, last % sizeof chunk + 1))
            break;
        sum = csum_diff(0, 0, chunk, sizeof chunk, sum);
    }
    return sum;
}

// Whether a first fragment is of one datagram with those that came before it. Its own bytes are
// in `early_sum` too. The card's own rules are in nanet-engine/src/protocol/reassembly.
INLINE int joins_early_ones(const struct datagram *datagram, struct packet *packet, const u8 *udp,
                            int is_known_sender, int features)
{
    if (!big_endian(udp + 6))
        return !datagram->is_repeated && (is_known_sender || !datagram->is_after_last);
    if (features & FRAGS && packet->length + datagram->ahead == big_endian(udp + 4))
        return add_pseudo_header(packet, udp, datagram->early_sum) % 0xffff == 0;
    // The kernel will check the sum. But a wrong guess costs this datagram.
    return !datagram->is_repeated || !datagram->is_after_last;
}

INLINE u32 first_fragment(struct xdp_md *frame, struct datagram *datagram, struct packet *packet,
                          const u8 *udp, u64 wanted, int features)
{
    u32 verdict = XDP_PASS;
    if (wanted) {
        const u8 *is_parted = map_lookup_elem(&senders, &packet->key.ends);
        if (!is_parted)
            map_update_elem(&senders, &packet->key.ends, &(u8){0}, IF_ABSENT);
        int is_for_kernel = is_parted && *is_parted ? big_endian(udp + 6) || !datagram->is_repeated
                            : datagram->ahead
                                ? joins_early_ones(datagram, packet, udp, !!is_parted, features)
                                : 0;
        // This datagram, or else the one whose first fragment never came.
        if (is_for_kernel || datagram->ahead)
            COUNT(wanted, fragmented);
        if (!is_for_kernel) {
            start_over(datagram);
            verdict = redirect(frame, packet, udp, wanted, features);
        }
    }
    datagram->verdict = verdict;
    datagram->queue = frame->rx_queue_index;
    datagram->is_repeated = 1;
    return verdict;
}

INLINE u32 later_fragment(struct xdp_md *frame, struct datagram *datagram,
                          const struct packet *packet)
{
    if (datagram->verdict != XDP_REDIRECT)
        return datagram->verdict ?: XDP_PASS;
    if (datagram->queue == frame->rx_queue_index)
        return redirect_map(&sockets, datagram->queue, XDP_PASS);
    // A frame can go only to its own queue's socket, so the kernel must join this sender's.
    map_update_elem(&senders, &packet->key.ends, &(u8){1}, 0);
    return XDP_DROP;
}

INLINE u32 judge(struct xdp_md *frame, int features)
{
    struct packet packet = {};
    if (!parse(frame, &packet))
        return XDP_PASS;
    u8 udp[8] = {};
    u64 wanted = 0;
    if (!packet.offset) {
        if (packet.payload + sizeof udp > (const u8 *)(long)frame->data_end)
            return XDP_PASS;
        __builtin_memcpy(udp, packet.payload, sizeof udp);
        wanted = takers(&packet, udp);
    }
    if (!packet.is_fragment)
        return wanted ? redirect(frame, &packet, udp, wanted, features) : XDP_PASS;

    struct datagram *datagram = datagram_of(&packet);
    if (!datagram)
        return XDP_PASS;
    if (!packet.offset && datagram->verdict)
        start_over(datagram);
    if (features & FRAGS && !datagram->verdict && (packet.offset || datagram->ahead))
        datagram->early_sum = add_to_sum(frame, &packet, datagram->early_sum);
    u32 verdict = packet.offset ? later_fragment(frame, datagram, &packet)
                                : first_fragment(frame, datagram, &packet, udp, wanted, features);
    datagram->is_after_last = packet.is_last;
    add_fragment(datagram, &packet);
    return verdict;
}

INLINE int steer_frame(struct xdp_md *frame, int features)
{
    u32 verdict = judge(frame, features);
    if (verdict != XDP_REDIRECT)
        return verdict;
    // Each stamp goes before the last, so the NIC's is the nearer to the frame.
    if (features & TIMESTAMP)
        stamp(frame, nic_time(frame));
    if (features & QUEUE_TIME)
        stamp(frame, ktime_get_ns());
    return XDP_REDIRECT;
}

SECTION("xdp.frags") int steer(struct xdp_md *frame)
{
    return steer_frame(frame, FRAGS);
}

// For kernels and drivers that refuse a program for frames in several pieces.
SECTION("xdp") int steer_single(struct xdp_md *frame)
{
    return steer_frame(frame, 0);
}

// For one driver that has timestamps: the loader ties it to the interface.
SECTION("xdp.frags") int steer_stamped(struct xdp_md *frame)
{
    return steer_frame(frame, FRAGS | TIMESTAMP);
}

// The same three, which also note when each frame enters its socket's ring.
SECTION("xdp.frags") int timed_steer(struct xdp_md *frame)
{
    return steer_frame(frame, QUEUE_TIME | FRAGS);
}

SECTION("xdp") int timed_steer_single(struct xdp_md *frame)
{
    return steer_frame(frame, QUEUE_TIME);
}

SECTION("xdp.frags") int timed_steer_stamped(struct xdp_md *frame)
{
    return steer_frame(frame, QUEUE_TIME | FRAGS | TIMESTAMP);
}

char licence[] SECTION("license") = "Dual MIT/GPL";
