// Writes every record to stdout.
#include <clop.h>
#include <stdio.h>

int main(void) {
    clop_device *device;
    clop_ring *ring;
    clop_config config = {.struct_size = sizeof config};
    clop_event event = {.struct_size = sizeof event};

    int result = clop_open(NULL, &device);
    if (result == CLOP_OK) result = clop_register(device, &config, &ring);
    while (result == CLOP_OK && (result = clop_wait(ring, CLOP_FOREVER, &event)) == CLOP_OK) {
        if (fwrite(event.data, 1, event.bytes, stdout) < event.bytes || fflush(stdout) != 0) {
            perror("error: cannot write");
            return 1;
        }
        result = clop_release(event.buffer);
    }
    if (result < 0) {
        fprintf(stderr, "error: %s\n", clop_last_error());
        return 1;
    }
    clop_deregister(ring);
    clop_close(device);
    return 0;
}
