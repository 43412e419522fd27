/* Waiting for entries, and the mistakes that a program can make with them. */
#include "peer.h"

static rel4_error wait_error(void)
{
    const rel4_cqe *cqe;
    return rel4_wait_cqe(ring, &cqe);
}

/* The entries and the channel are full many times over, and no completion ever comes. */
void skipped_sends(void)
{
    config.entries = 4;
    init();
    const uint64_t server = connect("echo");
    rel4_sqe *sqe;
    for (size_t n = 0; n < 300; n++) {
        OK(rel4_wait_sqe(ring, &sqe));
        rel4_prep_channel_send(sqe, server, DOUBLE, NULL, 0);
        rel4_sqe_skip_success(sqe);
    }
    GIVES(wait_error(), NOTHING_IN_FLIGHT);
    rel4_prep_channel_call(entry(0), server, REPORT, NULL, 0);
    CHECK(next().words[0] == 300);

    for (size_t n = 0; n < config.entries; n++)
        rel4_prep_channel_call(entry(n), server, HOLD, NULL, 0);
    GIVES(rel4_wait_sqe_until(ring, &sqe, rel4_ticks() + config.ticks_per_second / 1000), TIMED_OUT);
    OK(rel4_close(ring, server));
    GIVES(rel4_wait_sqe(ring, &sqe), UNSEEN_COMPLETION);
    GIVES(next().error, DISCONNECTED);
    OK(rel4_wait_sqe(ring, &sqe));
}

/* A server has this shape: it needs entries while it still looks at a completion. */
void entries_beside_a_completion(void)
{
    config.entries = 4;
    init();
    const size_t notification = make(REL4_OBJECT_NOTIFICATION, 1);
    const rel4_cqe *cqe;
    rel4_sqe *sqe;
    rel4_prep_signal(entry(1), notification);
    OK(rel4_wait_cqe(ring, &cqe));
    for (size_t n = 0; n < 10; n++) {
        OK(rel4_wait_sqe(ring, &sqe));
        rel4_prep_signal(sqe, notification);
        rel4_sqe_skip_success(sqe);
    }
    CHECK(next().user_data == 1);
}

void reused_entries(void)
{
    init();
    GIVES(wait_error(), NOTHING_IN_FLIGHT);
    const size_t notification = make(REL4_OBJECT_NOTIFICATION, 1);

    /* It is free, then completed, then waiting. Each mistake is reported once. */
    rel4_sqe *sqe = entry(1);
    rel4_prep_signal(sqe, notification);
    OK(next().error);
    rel4_prep_signal(sqe, notification);
    GIVES(wait_error(), REUSED_ENTRY);
    GIVES(wait_error(), NOTHING_IN_FLIGHT);

    rel4_prep_signal(sqe = entry(2), notification);
    OK(rel4_submit(ring));
    rel4_sqe_set_data(sqe, 3);
    GIVES(rel4_submit(ring), REUSED_ENTRY);
    CHECK(next().user_data == 2);

    rel4_prep_connect(sqe = entry(4), "absent", 0);
    OK(rel4_submit(ring));
    rel4_sqe_skip_success(sqe);
    GIVES(rel4_wait_sqe(ring, &sqe), REUSED_ENTRY);

    rel4_prep_signal(sqe = entry(5), notification);
    rel4_prep_signal(sqe, notification);
    GIVES(next().error, REUSED_ENTRY);

    /* Preparing it does not hide an earlier mistake. */
    rel4_sqe_send_buffer(sqe = entry(6), NULL, 1);
    rel4_prep_channel_send(sqe, 0, DOUBLE, NULL, 0);
    GIVES(next().error, NULL_POINTER);
}

enum { SEND = 1, RECEIVE = 2, SKIP = 4 };

static rel4_sqe *entry_with(unsigned option)
{
    static char bytes[8];
    rel4_sqe *sqe = entry(1);
    if (option == SEND)
        rel4_sqe_send_buffer(sqe, bytes, sizeof bytes);
    else if (option == RECEIVE)
        rel4_sqe_receive_buffer(sqe, bytes, sizeof bytes);
    else
        rel4_sqe_skip_success(sqe);
    return sqe;
}

/* An entry whose option is allowed gets as far as its other fault. */
#define ALLOWS(options, fault, prepare, ...) \
    for (unsigned option = SEND; option <= SKIP; option *= 2) { \
        rel4_prep_##prepare(entry_with(option), __VA_ARGS__); \
        const rel4_error refusal = option == SKIP ? REL4_ERROR_BAD_SKIP : REL4_ERROR_BAD_BUFFER; \
        check_error(__FILE__, __LINE__, next().error, (options) & option ? REL4_ERROR_##fault : refusal); \
    }

void unsuitable_options(void)
{
    init();
    ALLOWS(SKIP, ILLEGAL_OPERATION, page_unmap, config.untyped)
    ALLOWS(SKIP, NOT_FOUND, cancel, 9)
    ALLOWS(SKIP, NO_SUCH_OPERATION, send, NULL, 0)
    ALLOWS(SKIP, NO_SUCH_OPERATION, reply, NULL)
    ALLOWS(0, NONE, call, NULL, 0)
    ALLOWS(0, NONE, recv, NULL, 0)
    ALLOWS(0, NONE, reply_recv, NULL, 0)
    ALLOWS(0, NONE, wait, NULL, 0)
    ALLOWS(0, NONE, connect, "other", 0)
    ALLOWS(0, NONE, channel_closed, 0)
    ALLOWS(SEND | RECEIVE, BAD_HANDLE, channel_call, 0, DOUBLE, NULL, 0)
    ALLOWS(SEND | SKIP, BAD_HANDLE, channel_send, 0, DOUBLE, NULL, 0)
    ALLOWS(SEND | SKIP, BAD_HANDLE, channel_reply, 0, 0, DOUBLE, NULL, 0)
    ALLOWS(SKIP, BAD_HANDLE, channel_drop, 0, 0)
    ALLOWS(RECEIVE, BAD_HANDLE, channel_recv, 0)
}
