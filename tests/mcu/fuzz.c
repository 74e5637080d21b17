/* Plays a script from stdin to the firmware, for the sanitizers to watch.
 *
 * Each record is the pins, a 16-bit count and so many bytes to receive; a count of 0 is a step.
 * Each answer is the pins again, with what was sent.
 */
#include <stdio.h>
#include <stdlib.h>

#include "ports/host.c"

int main(int argc, char **argv)
{
    const size_t pins_bytes = offsetof(host_pins, sent);
    host_board *board = calloc(1, sizeof *board);
    float most_nm[BRIDGE_MAX_JOINTS];
    uint16_t count;
    for (unsigned i = 0; i < BRIDGE_MAX_JOINTS; i++) {
        most_nm[i] = (float)(i + 1);
    }
    if (argc != 5 || !host_boot(board, (uint8_t)atoi(argv[1]), (uint8_t)atoi(argv[2]),
                                (uint8_t)atoi(argv[3]), 1000, most_nm, (uint32_t)atoi(argv[4]))) {
        return 2;
    }
    while (fread(&board->pins, pins_bytes, 1, stdin) && fread(&count, sizeof count, 1, stdin)) {
        if (count) {
            uint8_t *bytes = malloc(count); /* exactly, so that reading past them is seen */
            host_receive(board, bytes, fread(bytes, 1, count, stdin));
            free(bytes);
        } else {
            host_step(board);
        }
        fwrite(&board->pins, pins_bytes + board->pins.sent_count, 1, stdout);
    }
    free(board);
    return 0;
}
