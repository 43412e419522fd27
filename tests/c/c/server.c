/* The echo server in C. It does what each request's label says. */
#include "peer.h"

enum { CAPACITY = 16, BUFFER_BYTES = 16384, WORKERS = 8 };
/* User data below this is that of a worker, which receives and replies in turn with its own buffer. */
enum { REPLYING = WORKERS, OTHER = 2 * WORKERS, CLOSED };

static unsigned char rooms[WORKERS][BUFFER_BYTES];
static uint64_t listener;
static rel4_cqe held[4 * CAPACITY];
static size_t held_count, one_way_count, closed_count;
static rel4_error last_refusal;

static void receive(size_t worker)
{
    rel4_sqe *sqe = entry(worker);
    rel4_prep_channel_recv(sqe, listener);
    rel4_sqe_receive_buffer(sqe, rooms[worker], BUFFER_BYTES);
}

static rel4_sqe *reply(const rel4_cqe *to, uint64_t user_data)
{
    rel4_sqe *sqe = entry(user_data);
    rel4_prep_channel_reply(sqe, to->channel, to->request, to->label, to->words, to->length);
    return sqe;
}

static void reverse(unsigned char *bytes, size_t length)
{
    for (size_t index = 0; index < length / 2; index++) {
        const unsigned char byte = bytes[index];
        bytes[index] = bytes[length - 1 - index], bytes[length - 1 - index] = byte;
    }
}

static void serve(size_t worker, rel4_cqe *request)
{
    one_way_count += !request->request;
    for (size_t index = 0; index < request->length / sizeof(size_t); index++)
        request->words[index] *= 2;
    switch (request->label) {
    case HOLD:
        CHECK(held_count < COUNT(held));
        if (!held_count)
            rel4_prep_channel_closed(entry(CLOSED), request->channel);
        held[held_count++] = *request;
        receive(worker);
        return;
    case RELEASE:
        while (held_count)
            reply(&held[--held_count], OTHER);
        break;
    case DROP:
        rel4_prep_channel_drop(entry(OTHER), request->channel, request->request);
        /* The request is gone, so the reply below must fail and send nothing. */
        break;
    case REPORT: {
        const size_t facts[] = {
            one_way_count, held_count, closed_count, last_refusal, request->process, request->badge,
        };
        for (size_t index = 0; index < COUNT(facts); index++)
            request->words[index] = facts[index];
        request->length = sizeof facts;
        break;
    }
    }
    rel4_sqe *sqe = reply(request, REPLYING + worker);
    if (request->buffer_length) {
        reverse(rooms[worker], request->buffer_length);
        rel4_sqe_send_buffer(sqe, rooms[worker], request->buffer_length);
    }
}

static void serve_all(void)
{
    init();
    const rel4_channel_options options = { .capacity = CAPACITY, .buffer_bytes = BUFFER_BYTES };
    OK(rel4_listen(ring, "echo", &options, &listener));
    for (size_t worker = 0; worker < WORKERS; worker++)
        receive(worker);
    for (;;) {
        rel4_cqe cqe = next();
        if (cqe.user_data == CLOSED) {
            closed_count++;
        } else if (cqe.user_data == OTHER) {
            CHECK(!cqe.error || cqe.error == REL4_ERROR_DISCONNECTED);
        } else if (cqe.user_data >= REPLYING) {
            receive(cqe.user_data - REPLYING);
        } else if (cqe.error) {
            last_refusal = cqe.error;
            receive(cqe.user_data);
        } else if (cqe.label == UNLISTEN) {
            OK(rel4_unlisten(ring, listener));
            return;
        } else {
            serve(cqe.user_data, &cqe);
        }
    }
}

void echo(void)
{
    config.channels = 8;
    serve_all();
}

/* Its slots run out before its channels. */
void echo_with_few_slots(void)
{
    config.channels = 64;
    config.slots = 100;
    serve_all();
}

/* Its second name has channels that take more slots than a closed one leaves. */
void two_sizes(void)
{
    const rel4_channel_options options = { .capacity = 4096 };
    uint64_t listener;
    config.channels = 64;
    config.slots = 100;
    init();
    OK(rel4_listen(ring, "echo", &options, &listener));
    serve_doubles(ring);
}

void manual_server(void)
{
    init();
    serve_doubles(ring);
}
