// The constants and offsets that a program has baked in once it is built, which may never change.
#include <assert.h>
#include <clop.h>
#include <string.h>

#define AT(type, field, offset) assert(offsetof(type, field) == (offset))

int main(void) {
    assert(CLOP_OK == 0 && CLOP_PENDING == 1 && CLOP_END == 2 && CLOP_FOREVER == UINT64_MAX);
    assert(CLOP_FULL == 1 && CLOP_TIMEOUT == 2 && CLOP_FLUSH == 3);
    assert(CLOP_HUGE_PAGES == 1 && CLOP_TAP == 2 && CLOP_NO_CHANNEL == 65535);
    const int errors[] = {CLOP_ERROR_ARGUMENT, CLOP_ERROR_HANDLE,    CLOP_ERROR_OPEN,
                          CLOP_ERROR_REFUSED,  CLOP_ERROR_CARD_GONE, CLOP_ERROR_LINK_FAILED,
                          CLOP_ERROR_SYSTEM,   CLOP_ERROR_BUSY,      CLOP_ERROR_INTERNAL,
                          CLOP_ERROR_QUEUE_FULL};
    for (int n = 0; n < 10; n++) assert(errors[n] == -1 - n && strlen(clop_strerror(errors[n])) > 0);

    AT(clop_config, buffers, 8), AT(clop_config, size, 16), AT(clop_config, timeout_ns, 24);
    AT(clop_config, max_records, 32), AT(clop_config, align, 40), AT(clop_config, spin_ns, 48);
    AT(clop_config, memory, 56), AT(clop_config, channels, 64), AT(clop_config, channel_count, 72);
    AT(clop_config, sender_address, 80), AT(clop_config, match_bits, 88);
    AT(clop_config, match_mask, 96), AT(clop_config, match_offset, 104);
    AT(clop_config, sender_port, 108), AT(clop_config, flags, 110);

    AT(clop_event, buffer, 8), AT(clop_event, data, 16), AT(clop_event, bytes, 24);
    AT(clop_event, rows, 32), AT(clop_event, records, 40), AT(clop_event, sequence, 48);
    AT(clop_event, first_arrival, 56), AT(clop_event, last_arrival, 64);
    AT(clop_event, closed_at, 72), AT(clop_event, lost, 80), AT(clop_event, position, 88);
    AT(clop_event, index, 96), AT(clop_event, reason, 100);

    // These two come in arrays, so they cannot grow.
    assert(sizeof(clop_row) == 40 && sizeof(clop_source) == 40);
    AT(clop_row, length, 4), AT(clop_row, arrival, 8), AT(clop_row, address, 16);
    AT(clop_row, port, 32), AT(clop_row, channel, 34), AT(clop_row, missing_before, 36);
    AT(clop_source, length, 8), AT(clop_source, address, 16), AT(clop_source, port, 32);
    AT(clop_source, channel, 34), AT(clop_source, number, 36);

    AT(clop_merged, key, 8), AT(clop_merged, fragments, 16), AT(clop_merged, absent, 24);
    AT(clop_totals, buffers, 8), AT(clop_totals, records, 16), AT(clop_totals, bytes, 24);
    AT(clop_totals, lost, 32), AT(clop_transmit_config, channel, 8);
    AT(clop_transmit_config, slots, 16), AT(clop_transmit_config, max_payload, 24);
    AT(clop_transmit_totals, queued, 8), AT(clop_transmit_totals, sent, 16);
    AT(clop_transmit_totals, dropped, 24);

    assert(CLOP_DETAILS == 4 && CLOP_RAW == 8);
    AT(clop_event, clop, 120), AT(clop_event, details, 128), AT(clop_detail, nic_time, 8);
    AT(clop_detail, destination_address, 16), AT(clop_detail, destination_port, 32);
    AT(clop_detail, starts_run, 34), AT(clop_detail, is_stray, 35);
    AT(clop_frame, key, 8), AT(clop_frame, array, 16), AT(clop_frame, slots, 24);
    AT(clop_frame, size, 32), AT(clop_frame, mask, 40), AT(clop_frame, missing, 48);
    AT(clop_frame, bytes, 56), AT(clop_frame, known_columns, 64), AT(clop_frame, columns, 72);
    AT(clop_format, dtype, 8), AT(clop_format, element_size, 16), AT(clop_format, axes, 24);
    AT(clop_format, shape, 32), AT(clop_format, is_frame, 96), AT(clop_format, columns, 104);
    AT(clop_format, column_names, 112);
    return 0;
}
