/* Plain seL4 IPC through operations. */
#include "peer.h"

enum { PAIRS = 64 };

static rel4_operation *op(size_t index)
{
    return rel4_get_operation(ring, index);
}

static void init_with_operations(void)
{
    config.operations = 2 * PAIRS;
    init();
    rel4_prep_reply(entry(0), op(2 * PAIRS));
    GIVES(next().error, NO_SUCH_OPERATION);
}

static size_t mint(size_t source, size_t rights, size_t badge)
{
    const size_t slot = take_slots(1), words[] = { slot, DEPTH, source, DEPTH, rights, badge };
    rel4_prep_invoke(entry(0), config.cnode, REL4_LABEL_CNODE_MINT, words, COUNT(words), &config.cnode, 1);
    OK(next().error);
    return slot;
}

static void succeed(size_t count)
{
    while (count--)
        OK(next().error);
}

/* One thread is both sides. */
void own_operations(void)
{
    init_with_operations();
    const size_t endpoint = make(REL4_OBJECT_ENDPOINT, 1), badged = mint(endpoint, REL4_RIGHTS_ALL, 77);
    for (size_t n = 0; n < PAIRS; n++) {
        op(n)->tag = rel4_tag(n, 0, 120);
        for (size_t word = 0; word < 120; word++)
            op(n)->words[word] = n + word;
        rel4_prep_call(entry(n), op(n), badged);
    }
    for (size_t n = PAIRS; n < 2 * PAIRS; n++)
        rel4_prep_recv(entry(n), op(n), endpoint);
    succeed(PAIRS);
    for (size_t n = PAIRS; n--;) {
        rel4_operation *call = op(PAIRS + n);
        CHECK(call->badge == 77 && rel4_tag_label(call->tag) == n);
        CHECK(rel4_tag_length(call->tag) == 120 && call->words[119] == n + 119);
        call->tag = rel4_tag(0, 0, 1), call->words[0] = 3 * n;
        rel4_prep_reply(entry(PAIRS + n), call);
        const rel4_cqe reply = next(), answered = next();
        OK(reply.error), OK(answered.error);
        CHECK(reply.user_data == PAIRS + n && answered.user_data == n);
        CHECK(rel4_tag_length(op(n)->tag) == 1 && op(n)->words[0] == 3 * n);
    }

    /* A send carries a notification, whose copy then ends a wait. */
    const size_t notification = make(REL4_OBJECT_NOTIFICATION, 1), received = take_slots(1);
    op(0)->tag = rel4_tag(0, 1, 0), op(0)->caps_or_badges[0] = mint(notification, REL4_RIGHTS_ALL, 40);
    op(1)->receive_cnode = config.cnode, op(1)->receive_index = received;
    op(1)->receive_depth = DEPTH;
    rel4_prep_wait(entry(2), op(2), notification);
    rel4_prep_recv(entry(1), op(1), endpoint);
    rel4_prep_send(entry(0), op(0), endpoint);
    succeed(2);
    CHECK(rel4_tag_caps(op(1)->tag) == 1 && !rel4_peek_cqe(ring));
    rel4_prep_signal(entry(0), received);
    succeed(2);
    CHECK(op(2)->badge == 40);
}

/* The errors of the next completions, by their user data. */
static rel4_error errors[3];

static void collect(size_t count)
{
    while (count--) {
        const rel4_cqe cqe = next();
        CHECK(cqe.user_data < COUNT(errors));
        errors[cqe.user_data] = cqe.error;
    }
}

void ended_operations(void)
{
    init_with_operations();
    const size_t endpoint = make(REL4_OBJECT_ENDPOINT, 1);
    rel4_prep_recv(entry(0), op(0), endpoint);
    rel4_prep_send(entry(1), op(0), endpoint);
    rel4_prep_cancel(entry(2), 0);
    collect(3);
    GIVES(errors[0], CANCELLED), GIVES(errors[1], BUSY), OK(errors[2]);

    /* The badge tells whether a cancelled call had been received. */
    op(0)->badge = 9;
    rel4_prep_call(entry(0), op(0), endpoint);
    rel4_prep_cancel(entry(2), 0);
    collect(2);
    GIVES(errors[0], CANCELLED);
    CHECK(op(0)->badge == 0);

    /* A call is cancelled after it was received, and the late reply goes nowhere. */
    op(0)->tag = rel4_tag(0, 0, 1), op(0)->words[0] = 1;
    rel4_prep_call(entry(0), op(0), endpoint);
    rel4_prep_recv(entry(1), op(1), endpoint);
    rel4_prep_cancel(entry(2), 0);
    collect(3);
    GIVES(errors[0], CANCELLED), OK(errors[1]), OK(errors[2]);
    CHECK(op(0)->badge == 1);
    op(1)->words[0] = 2;
    rel4_prep_reply(entry(1), op(1));
    succeed(1);
    CHECK(op(0)->words[0] == 1 && !rel4_peek_cqe(ring));

    const size_t other = make(REL4_OBJECT_ENDPOINT, 1), only_write = mint(other, REL4_RIGHTS_WRITE, 0);
    rel4_prep_call(entry(0), op(0), only_write);
    rel4_prep_recv(entry(1), op(1), other);
    collect(2);
    GIVES(errors[0], NO_REPLY_RIGHT), OK(errors[1]);

    rel4_prep_call(entry(0), op(0), config.tcb);
    GIVES(next().error, REFUSED);
    rel4_prep_call(entry(0), (rel4_operation *)&op(0)->badge, endpoint);
    GIVES(next().error, NO_SUCH_OPERATION);

    const size_t words[] = { endpoint, DEPTH };
    rel4_prep_recv(entry(0), op(0), endpoint);
    rel4_prep_invoke(entry(1), config.cnode, REL4_LABEL_CNODE_DELETE, words, 2, NULL, 0);
    collect(2);
    GIVES(errors[0], INTERRUPTED), OK(errors[1]);
}

/* The program starts operations of its own. None ends, so no signal comes with the kernel's answer. */
void invoked_operations(void)
{
    init();
    for (size_t label = REL4_LABEL_OPERATION_CALL; label <= REL4_LABEL_OPERATION_REPLY_RECV; label++) {
        const size_t operation = make(REL4_OBJECT_OPERATION, 1), frame = make(REL4_OBJECT_PAGE, 1);
        const size_t endpoint = make(REL4_OBJECT_ENDPOINT, 1), binding[] = { 0, 0, 0 };
        rel4_prep_invoke(entry(0), operation, REL4_LABEL_OPERATION_BIND, binding, 3, &frame, 1);
        OK(next().error);
        rel4_prep_invoke(entry(0), operation, label, &endpoint, 1, NULL, 0);
        OK(next().error);
    }
}

/* The badge that `seL4_Recv` gives. */
static size_t receive_blocking(size_t endpoint)
{
    register size_t a0 asm("a0") = endpoint;
    register long number asm("a7") = -5;
    asm volatile("ecall" : "+r"(a0) : "r"(number) : "a1", "a2", "a3", "a4", "a5", "memory");
    return a0;
}

/* The parent runs only while this thread blocks. It ends a wait, sends on a new channel, and then sends on
 * the endpoint with no badge. */
void blocking_receive(void)
{
    init_with_operations();
    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    rel4_prep_wait(entry(1), op(0), first_grant + 1);
    rel4_prep_channel_recv(entry(2), listener);
    OK(rel4_submit(ring));

    size_t badge, signals = 0;
    while ((badge = receive_blocking(first_grant))) {
        CHECK(!(badge & ~REL4_SIGNAL_BADGES));
        signals++;
    }
    CHECK(signals > 0);
    const rel4_cqe one = next(), other = next();
    OK(one.error), OK(other.error);
    CHECK(one.user_data + other.user_data == 3);
}

/* Keeps 64 calls in flight to a server that doubles a word. */
void plain_client(void)
{
    init_with_operations();
    for (size_t round = 0; round < 8; round++) {
        for (size_t n = 0; n < PAIRS; n++) {
            op(n)->tag = rel4_tag(0, 0, 1), op(n)->words[0] = round + n;
            rel4_prep_call(entry(n), op(n), first_grant);
        }
        for (size_t count = 0; count < PAIRS; count++) {
            const rel4_cqe cqe = next();
            OK(cqe.error);
            CHECK(op(cqe.user_data)->words[0] == 2 * (round + cqe.user_data));
        }
    }
}

/* Doubles a word, for ever. */
void plain_server(void)
{
    init_with_operations();
    for (size_t n = 0; n < 4; n++)
        rel4_prep_recv(entry(n), op(n), first_grant);
    for (;;) {
        const rel4_cqe cqe = next();
        OK(cqe.error);
        op(cqe.user_data)->words[0] *= 2;
        rel4_prep_reply_recv(entry(cqe.user_data), op(cqe.user_data), first_grant);
    }
}

/* Sleeps for an endpoint, a notification, a listener and a call at once. After each event, the parent
 * causes the next only once it has been told which one this was. */
void all_sources(void)
{
    init_with_operations();
    uint64_t listener;
    OK(rel4_listen(ring, "c", NULL, &listener));
    const uint64_t parent = connect("echo");
    rel4_prep_recv(entry(1), op(0), first_grant);
    rel4_prep_wait(entry(2), op(1), first_grant + 1);
    rel4_prep_channel_recv(entry(3), listener);
    rel4_prep_channel_call(entry(4), parent, HOLD, NULL, 0);
    for (size_t count = 0; count < 4; count++) {
        const rel4_cqe cqe = next();
        OK(cqe.error);
        rel4_sqe *sqe = entry(0);
        rel4_prep_channel_send(sqe, parent, DOUBLE, &cqe.user_data, sizeof cqe.user_data);
        rel4_sqe_skip_success(sqe);
    }
    rel4_submit(ring);
}
