/* Clients of the server named "echo", which is written in Rust or in C. */
#include "peer.h"

/* That server's settings. */
enum { CAPACITY = 16, BUFFER_BYTES = 16384 };

static rel4_cqe ask(uint64_t server, uint32_t label, size_t word)
{
    rel4_prep_channel_call(entry(0), server, label, &word, sizeof word);
    return next();
}

void calls(void)
{
    init();
    const uint64_t server = connect("echo");

    /* Far more than the channel holds. */
    for (size_t n = 0; n < 200; n++)
        rel4_prep_channel_call(entry(n), server, DOUBLE, &n, sizeof n);
    for (size_t n = 0; n < 200; n++) {
        const rel4_cqe cqe = next();
        OK(cqe.error);
        CHECK(cqe.user_data == n && cqe.length == sizeof n && cqe.words[0] == 2 * n);
    }

    /* The server answers these last first. */
    for (size_t n = 1; n < CAPACITY; n++)
        rel4_prep_channel_call(entry(n), server, HOLD, &n, sizeof n);
    rel4_prep_channel_call(entry(0), server, RELEASE, NULL, 0);
    for (size_t n = CAPACITY; n--;) {
        const rel4_cqe cqe = next();
        CHECK(cqe.user_data == n && cqe.label == (n ? HOLD : RELEASE));
        CHECK(!n || cqe.words[0] == 2 * n);
    }

    /* The server doubles the whole words, and leaves the rest. */
    unsigned char bytes[REL4_MESSAGE_BYTES + 1];
    for (size_t index = 0; index < sizeof bytes; index++)
        bytes[index] = index + 1;
    for (size_t length = 0; length <= REL4_MESSAGE_BYTES; length++) {
        rel4_prep_channel_call(entry(0), server, DOUBLE, bytes, length);
        const rel4_cqe cqe = next();
        CHECK(cqe.length == length);
        for (size_t index = 0; index < length; index++) {
            const size_t factor = index / 8 < length / 8 ? 2 : 1;
            CHECK(((const unsigned char *)cqe.words)[index] == factor * bytes[index]);
        }
    }
    rel4_prep_channel_call(entry(0), server, DOUBLE, bytes, sizeof bytes);
    GIVES(next().error, TOO_LARGE);

    for (size_t n = 0; n < 40; n++)
        rel4_prep_channel_send(entry(0), server, DOUBLE, NULL, 0);
    for (size_t n = 0; n < 40; n++)
        OK(next().error);
    CHECK(ask(server, REPORT, 0).words[0] == 40);
    GIVES(ask(server, DROP, 0).error, UNANSWERED);
}

/* The server reverses each buffer. Together they need several times the room that the channel has. */
void buffers(void)
{
    static const size_t lengths[] = { 0, 1, 7, 8, 255, 256, 257, 5000, BUFFER_BYTES, 9001, 12000 };
    static unsigned char memory[COUNT(lengths)][BUFFER_BYTES + 16];
    init();
    const uint64_t server = connect("echo");
    /* Each round has another alignment. */
    for (size_t start = 0; start < 8; start++) {
        for (size_t n = 0; n < COUNT(lengths); n++) {
            unsigned char *bytes = memory[n] + start;
            for (size_t index = 0; index <= lengths[n]; index++)
                bytes[index] = (index + n) % 251;
            rel4_sqe *sqe = entry(n);
            rel4_prep_channel_call(sqe, server, DOUBLE, NULL, 0);
            rel4_sqe_send_buffer(sqe, bytes, lengths[n]);
            rel4_sqe_receive_buffer(sqe, bytes, lengths[n]);
        }
        for (size_t count = 0; count < COUNT(lengths); count++) {
            const rel4_cqe cqe = next();
            const size_t n = cqe.user_data, length = lengths[n];
            OK(cqe.error);
            CHECK(cqe.buffer_length == length && memory[n][start + length] == (length + n) % 251);
            for (size_t index = 0; index < length; index++)
                CHECK(memory[n][start + index] == (length - 1 - index + n) % 251);
        }
    }

    /* A buffer that does not fit goes back all the same. */
    for (size_t round = 0; round < 3; round++) {
        rel4_sqe *sqe = entry(0);
        rel4_prep_channel_call(sqe, server, DOUBLE, NULL, 0);
        rel4_sqe_send_buffer(sqe, memory, BUFFER_BYTES + (round == 2));
        rel4_sqe_receive_buffer(sqe, memory, 100);
        const rel4_cqe cqe = next();
        GIVES(cqe.error, TOO_LARGE);
        CHECK(cqe.buffer_length == (round == 2 ? 0 : BUFFER_BYTES));
    }
    rel4_sqe *sqe = entry(0);
    rel4_prep_channel_call(sqe, server, DOUBLE, NULL, 0);
    rel4_sqe_send_buffer(sqe, NULL, 1);
    GIVES(next().error, NULL_POINTER);
}

/* The parent allows it to use "echo", and to serve "echo" and "c". */
void refusals(void)
{
    config.channels = 1;
    init();
    rel4_prep_connect(entry(0), "other", 0);
    GIVES(next().error, DENIED);
    rel4_prep_connect(entry(0), "echo", 1);
    GIVES(next().error, VERSION_MISMATCH);
    rel4_prep_connect(entry(0), "\xff", 0);
    GIVES(next().error, BAD_NAME);
    rel4_prep_connect(entry(0), "a name that is longer than the sixty-four bytes which a name may have", 0);
    GIVES(next().error, BAD_NAME);

    uint64_t listener;
    GIVES(rel4_listen(ring, "other", NULL, &listener), DENIED);
    GIVES(rel4_listen(ring, "echo", NULL, &listener), NAME_IN_USE);
    GIVES(rel4_listen(ring, "c", &(rel4_channel_options){ .capacity = 3 }, &listener), BAD_OPTIONS);
    OK(rel4_listen(ring, "c", NULL, &listener));
    rel4_prep_channel_recv(entry(0), listener);
    rel4_submit(ring);
    OK(rel4_unlisten(ring, listener));
    GIVES(next().error, DISCONNECTED);
    GIVES(rel4_unlisten(ring, listener), BAD_HANDLE);

    const uint64_t first = connect("echo");
    rel4_prep_connect(entry(0), "echo", 0);
    GIVES(next().error, OUT_OF_CHANNELS);
    GIVES(ask(0, DOUBLE, 0).error, BAD_HANDLE);
    GIVES(ask(first + 1, DOUBLE, 0).error, BAD_HANDLE);
    rel4_prep_channel_reply(entry(0), first, 1, 0, NULL, 0);
    GIVES(next().error, BAD_HANDLE);

    /* The next channel takes the place of a closed one, but not its handle. */
    rel4_prep_channel_call(entry(0), first, HOLD, NULL, 0);
    rel4_submit(ring);
    OK(rel4_close(ring, first));
    GIVES(next().error, DISCONNECTED);
    const uint64_t second = connect("echo");
    OK(rel4_close(ring, first));
    GIVES(ask(first, DOUBLE, 0).error, DISCONNECTED);
    CHECK(ask(second, DOUBLE, 4).words[0] == 8);
}

/* There are more of each than a channel could keep. */
void attachments(void)
{
    init();
    const uint64_t server = connect("echo");
    for (size_t round = 0; round < 40; round++) {
        GIVES(ask(server, CAPABILITY, 0).error, UNSUPPORTED_CAPABILITY);
        GIVES(ask(server, TRANSFER, 0).error, UNSUPPORTED_TRANSFER);
    }
    CHECK(ask(server, DOUBLE, 4).words[0] == 8);
}

static void cancel(uint64_t user_data)
{
    rel4_prep_cancel(entry(0), user_data);
    const rel4_cqe cqe = next();
    CHECK(cqe.user_data == user_data);
    GIVES(cqe.error, CANCELLED);
    OK(next().error);
}

void cancels(void)
{
    init();
    const uint64_t server = connect("echo");
    /* The server drops each of these once it is told. They fill the ring, so the last call waits. */
    for (size_t n = 1; n <= CAPACITY; n++)
        rel4_prep_channel_call(entry(n), server, CANCELLED, NULL, 0);
    rel4_prep_channel_send(entry(CAPACITY + 1), server, DOUBLE, NULL, 0);
    for (size_t n = CAPACITY + 1; n; n--)
        cancel(n);
    for (size_t n = 0; n < CAPACITY; n++)
        rel4_prep_channel_call(entry(0), server, n + 1 < CAPACITY ? HOLD : RELEASE, NULL, 0);
    for (size_t n = 0; n < CAPACITY; n++)
        OK(next().error);
    CHECK(ask(server, REPORT, 0).words[0] == 0);

    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    rel4_prep_channel_recv(entry(1), listener);
    rel4_prep_channel_closed(entry(2), server);
    rel4_prep_connect(entry(3), "absent", 0);
    cancel(2), cancel(3), cancel(1);
}

/* The first server ends when it is asked to. Its successor starts later. */
void outlives_server(void)
{
    init();
    const uint64_t server = connect("echo");
    for (size_t n = 0; n < 40; n++)
        rel4_prep_channel_call(entry(0), server, n == 8 ? UNLISTEN : HOLD, NULL, 0);
    rel4_prep_channel_closed(entry(1), server);
    for (size_t n = 0; n < 40; n++)
        CHECK(next().error);
    const rel4_cqe closed = next();
    CHECK(closed.user_data == 1 && !closed.error);
    GIVES(ask(server, DOUBLE, 0).error, DISCONNECTED);
    CHECK(ask(connect("echo"), DOUBLE, 4).words[0] == 8);
}

/* A Rust server parks the channels that stay idle while the first is busy. */
void many_channels(void)
{
    init();
    uint64_t servers[8];
    for (size_t n = 0; n < COUNT(servers); n++)
        servers[n] = connect("echo");
    for (size_t n = 0; n < COUNT(servers); n++) {
        for (size_t call = 0; call < 30; call++) {
            const rel4_cqe *none;
            CHECK(ask(servers[0], DOUBLE, call).words[0] == 2 * call);
            /* So that the server sleeps, which counts toward parking. */
            const uint64_t end = rel4_ticks() + config.ticks_per_second / 1000;
            GIVES(rel4_wait_cqe_until(ring, &none, end), TIMED_OUT);
        }
        CHECK(ask(servers[n], DOUBLE, n).words[0] == 2 * n);
    }
}

/* Its server preempts it. The signal for the first channel goes out when the second is published, so
 * the reply comes after this thread has looked and before it has lowered its flag. */
void preempted_calls(void)
{
    init();
    const uint64_t first = connect("echo"), second = connect("echo");
    for (size_t n = 0; n < CAPACITY; n++) {
        rel4_prep_channel_call(entry(0), second, HOLD, NULL, 0);
        CHECK(ask(first, DOUBLE, n).words[0] == 2 * n);
    }
}

/* Each reply comes at some point of this thread's way to sleep, and nothing else would wake it. */
void lone_calls(void)
{
    init();
    const uint64_t server = connect("echo");
    for (size_t n = 0; n < 5000; n++) {
        rel4_prep_channel_call(entry(0), server, DOUBLE, &n, sizeof n);
        if (n % 2) {
            rel4_submit(ring);
            spin_for(20);
        }
        CHECK(next().words[0] == 2 * n);
    }
}

/* Fills the channel with calls that the server keeps, and is killed. */
void holds_calls(void)
{
    init();
    const uint64_t server = connect("echo");
    for (size_t n = 0; n < CAPACITY; n++)
        rel4_prep_channel_call(entry(0), server, HOLD, NULL, 0);
    next();
    CHECK(!"a held call has completed");
}

/* Each channel's first reply breaks a rule, until one is right. It listens only so that the parent
 * can wake it. */
void distrusts_server(void)
{
    init();
    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    for (rel4_cqe cqe = { .error = REL4_ERROR_DISCONNECTED }; cqe.error;) {
        GIVES(cqe.error, DISCONNECTED);
        cqe = ask(connect("echo"), DOUBLE, 0);
    }
}
