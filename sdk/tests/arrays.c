// Reads a frame of 2 by 3 samples of 12 bits, turned, with a column that came and one that did not.
#include "check.h"

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_config config = {.struct_size = sizeof config};
    clop_format format = {.struct_size = sizeof format};
    OK(clop_open(NULL, &device));
    CHECK(clop_get_format(device, 1, &format) == CLOP_ERROR_REFUSED);
    OK(clop_get_format(device, 0, &format));
    CHECK(strcmp(format.dtype, "uint16") == 0 && format.element_size == 2 && format.is_frame);
    CHECK(format.axes == 2 && format.shape[0] == 3 && format.shape[1] == 2);
    CHECK(format.columns == 2 && strcmp(format.column_names[1], "time") == 0);

    clop_event event = {.struct_size = sizeof event};
    clop_frame frame = {.struct_size = sizeof frame};
    const uint16_t turned[] = {0x001, 0x004, 0x002, 0x005, 0x003, 0xfff};
    OK(clop_register(device, &config, &ring));
    OK(clop_wait(ring, CLOP_FOREVER, &event));
    OK(clop_read_frame(event.data, event.bytes, &frame));
    CHECK(frame.array == event.data && frame.bytes == 12 && frame.slots * frame.size == 9);
    CHECK(memcmp(frame.array, turned, sizeof turned) == 0);
    CHECK(frame.key == 7 && frame.known_columns == 2 && frame.columns[1] == 42);
    OK(clop_release(event.buffer));
    OK(clop_deregister(ring));
    OK(clop_close(device));
    return 0;
}
