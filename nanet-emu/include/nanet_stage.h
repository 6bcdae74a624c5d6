/* A processing stage for nanet-emu, as a shared library.
 *
 *     cc -O2 -shared -fPIC -I nanet-emu/include my_stage.c -o my_stage.so
 *     nanet-emu run --channel ... --stage plugin:path=my_stage.so,descriptor=TEXT
 *
 * The library runs inside the card, with its rights. The calls for one state never overlap, but
 * they may come from different threads. All but create, destroy and report are on the data path:
 * they should not allocate, block, log or read a clock.
 *
 * No pointer that the card passes is valid after the call returns. A struct that starts with its
 * size may grow at the end; nanet_record changes only with NANET_STAGE_VERSION.
 */
#ifndef NANET_STAGE_H
#define NANET_STAGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NANET_STAGE_VERSION 2
#define NANET_NO_DEADLINE UINT64_MAX

/* A datagram's payload, or what a stage has made of it. Start a new one as a copy of one that
 * came in, or as zeros. */
typedef struct nanet_record {
    const uint8_t *data;
    size_t length;
    uint64_t arrival;        /* the card's time at dequeue, in nanoseconds */
    uint8_t address[16];     /* the sender's: IPv6, or IPv4 as ::ffff:a.b.c.d */
    uint16_t port;           /* the sender's, in host order */
    uint16_t channel;
    uint32_t missing_before; /* the size of a gap just before this record */
    /* The application's detail table. What is not known is zero. */
    uint64_t nic_time; /* when the NIC received it, on the NIC's own clock */
    uint8_t destination_address[16];
    uint16_t destination_port;
    uint8_t starts_run;  /* 1 if the keys restart at this record */
    uint8_t is_stray;    /* 1 if it has no place in the order */
    uint32_t queue_wait; /* nanoseconds in the link's queue before its arrival */
} nanet_record;

/* Where a stage puts its records. A stage has up to 64 names for discard and count. */
typedef struct nanet_output {
    size_t size;
    uint64_t now; /* the card's time, in nanoseconds */
    void *card;
    /* Passes records on. Their bytes are not needed once this returns. */
    void (*emit)(const struct nanet_output *, const nanet_record *records, size_t count);
    /* Counts input that is lost here, under a reason such as "late" or "malformed". */
    void (*discard)(const struct nanet_output *, const char *reason, uint64_t count);
    /* Counts something that is no loss of the card's, such as "restarts". */
    void (*count)(const struct nanet_output *, const char *counter, uint64_t count);
} nanet_output;

/* The stage's entry in the ledger. */
typedef struct nanet_report {
    size_t size;
    void *card;
    /* Says how many records are waiting inside the stage. */
    void (*held)(const struct nanet_report *, uint64_t count);
    /* Gives a total for one sender, board or other source. */
    void (*source)(const struct nanet_report *, const char *source, const char *counter,
                   uint64_t total);
} nanet_report;

typedef struct nanet_setup {
    size_t size;
    const char *descriptor; /* the operator's text, or "" */
    uint64_t channels;      /* bit n is set if channel n feeds this stage's chain */
    char *error;            /* room to say why create fails, and what to do */
    size_t error_size;
    /* What a relative path in the descriptor should count from: the folder of the configuration
     * file that names this stage, or else the working directory. */
    const char *folder;
} nanet_setup;

/* Only process is required. The other functions may be NULL. */
typedef struct nanet_stage {
    uint32_t size;    /* sizeof(nanet_stage) */
    uint32_t version; /* NANET_STAGE_VERSION */
    /* Sets *state and returns 0, or fills setup->error and returns anything else. */
    int (*create)(const nanet_setup *setup, void **state);
    void (*destroy)(void *state);
    /* Takes a batch. To keep a record, copy its bytes. */
    void (*process)(void *state, const nanet_record *batch, size_t count, const nanet_output *);
    /* When it next wants expire called, or NANET_NO_DEADLINE. */
    uint64_t (*deadline)(const void *state);
    /* Lets out whatever is due by output->now, so that the deadline moves past it. */
    void (*expire)(void *state, const nanet_output *);
    /* Lets out all that it holds, at the end of the stream. It may be called more than once. */
    void (*flush)(void *state, const nanet_output *);
    void (*report)(const void *state, const nanet_report *);
} nanet_stage;

/* The one symbol that the library exports. The table must outlive the call. */
__attribute__((visibility("default"))) const nanet_stage *nanet_stage_entry(void);

#ifdef __cplusplus
}
#endif

#endif
