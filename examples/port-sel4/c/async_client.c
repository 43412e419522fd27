/* The client of stage 4: C that keeps many calls in flight on a channel. */
#include "rel4.h"
#include "sel4.h"

static rel4_ring *ring;

/* The parent learns the error from the exit status. */
static void check(rel4_error error)
{
    if (error)
        rel4_exit(error);
}

static rel4_sqe *get_sqe(void)
{
    rel4_sqe *sqe = rel4_get_sqe(ring);
    if (!sqe)
        check(rel4_wait_sqe(ring, &sqe));
    return sqe;
}

static uint64_t connect(const char *name)
{
    const rel4_cqe *cqe;
    rel4_prep_connect(get_sqe(), name, 0);
    check(rel4_wait_cqe(ring, &cqe));
    check(cqe->error);
    const uint64_t channel = cqe->channel;
    rel4_cqe_seen(ring);
    return channel;
}

static size_t count_right_answers(uint64_t server, size_t calls, size_t in_flight)
{
    size_t sent = 0, right = 0;
    for (size_t answered = 0; answered < calls; answered++) {
        while (sent < calls && sent - answered < in_flight) {
            const size_t n = ++sent, words[] = { 21 * n, 34 * n };
            rel4_sqe *sqe = get_sqe();
            rel4_prep_channel_call(sqe, server, 0, words, sizeof words);
            rel4_sqe_set_data(sqe, n);
        }
        const rel4_cqe *cqe;
        check(rel4_wait_cqe(ring, &cqe));
        check(cqe->error);
        right += cqe->length == sizeof(size_t) && cqe->words[0] == cqe->user_data;
        rel4_cqe_seen(ring);
    }
    return right;
}

_Noreturn void client(void *record, size_t record_length, seL4_CPtr control)
{
    rel4_config config;
    check(rel4_child_config(&config, record, record_length));
    check(rel4_init(&ring, &config));
    const uint64_t server = connect("gcd");

    /* Blocking calls work beside the ring. */
    seL4_SetIPCBuffer(config.ipc_buffer);
    for (size_t right = 0;;) {
        seL4_SetMR(0, right);
        seL4_Call(control, seL4_MessageInfo_new(0, 0, 0, 1));
        right = count_right_answers(server, seL4_GetMR(0), seL4_GetMR(1));
    }
}

/* It starts with no stack. */
asm(".pushsection .bss; .balign 16; .space 65536; stack_top:; .popsection\n"
    ".pushsection .text; .globl _start; _start: lla sp, stack_top; tail client; .popsection");
