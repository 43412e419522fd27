/* How a server shares its channels and its receives between clients. */
#include "peer.h"

/* Connects until it is turned away, and exits with the number of channels that it got. */
void greedy_client(void)
{
    init();
    for (uint8_t count = 0;; count++) {
        const uint64_t server = connect("echo");
        rel4_prep_channel_call(entry(0), server, DOUBLE, NULL, 0);
        const rel4_error error = next().error;
        if (error == REL4_ERROR_DISCONNECTED)
            rel4_exit(count);
        OK(error);
    }
}

/* One client has both of its channels when it needs one itself. */
void full_server(void)
{
    config.channels = 2;
    init();
    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    for (size_t n = 0; n < 2; n++) {
        rel4_prep_channel_recv(entry(0), listener);
        OK(next().error);
    }
    const uint64_t server = connect("echo");
    rel4_prep_channel_call(entry(0), server, DOUBLE, NULL, 0);
    OK(next().error);
    /* That client keeps its last one. */
    rel4_prep_connect(entry(0), "echo", 0);
    GIVES(next().error, OUT_OF_CHANNELS);
}

/* It is its own three clients, so all their requests wait before the first receive. */
void turns(void)
{
    enum { CLIENTS = 3, QUANTUM = 8, EACH = 4 * QUANTUM };
    init();
    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    for (uint32_t client = 0; client < CLIENTS; client++) {
        const uint64_t channel = connect("c");
        for (size_t n = 0; n < EACH; n++) {
            rel4_prep_channel_send(entry(0), channel, client, &n, sizeof n);
            OK(next().error);
        }
    }
    /* The first half with one receive at a time, and the second with all at once. */
    const size_t total = CLIENTS * EACH;
    for (size_t count = 0, asked = 0; count < total; count++) {
        for (; asked < (count < total / 2 ? count + 1 : total); asked++)
            rel4_prep_channel_recv(entry(0), listener);
        const rel4_cqe cqe = next();
        const size_t turn = count / QUANTUM;
        OK(cqe.error);
        CHECK(cqe.label == turn % CLIENTS);
        CHECK(cqe.words[0] == turn / CLIENTS * QUANTUM + count % QUANTUM);
    }
}
