/* The C peer: it asks its parent for a role, plays it, and exits with 0. */
#include "../../../examples/port-sel4/c/sel4.h"
#include "peer.h"

enum { OWN_SLOTS = 1024 };

rel4_config config;
rel4_ring *ring;
size_t first_grant;
static size_t next_slot;

void fail(const char *file, size_t line, const char *what)
{
    const char digits[] = { ':', '0' + line / 100, '0' + line / 10 % 10, '0' + line % 10, ' ', 0 };
    rel4_print(file), rel4_print(digits), rel4_print(what), rel4_print("\n");
    rel4_exit(1);
}

void check_error(const char *file, size_t line, rel4_error found, rel4_error expected)
{
    if (found != expected)
        fail(file, line, rel4_error_text(found));
}

void init(void)
{
    OK(rel4_init(&ring, &config));
}

rel4_sqe *entry(uint64_t user_data)
{
    rel4_sqe *sqe = rel4_get_sqe(ring);
    CHECK(sqe);
    rel4_sqe_set_data(sqe, user_data);
    return sqe;
}

rel4_cqe next(void)
{
    const rel4_cqe *cqe;
    OK(rel4_wait_cqe(ring, &cqe));
    const rel4_cqe copy = *cqe;
    rel4_cqe_seen(ring);
    return copy;
}

size_t take_slots(size_t count)
{
    next_slot += count;
    CHECK(next_slot <= config.first_slot);
    return next_slot - count;
}

size_t make(size_t type, size_t count)
{
    const size_t first = take_slots(count);
    rel4_prep_retype(entry(0), config.untyped, type, 0, config.cnode, first, count);
    OK(next().error);
    return first;
}

uint64_t connect(const char *name)
{
    rel4_prep_connect(entry(0), name, 0);
    const rel4_cqe cqe = next();
    OK(cqe.error);
    return cqe.channel;
}

void spin_for(size_t microseconds)
{
    static uint64_t state = 1;
    state = state * 48271 % 2147483647;
    const uint64_t end = rel4_ticks() + state % (microseconds * config.ticks_per_second / 1000000);
    while (rel4_ticks() < end) {}
}

#define ROLE(name) { #name, name }
static const struct { const char *name; void (*play)(void); } roles[] = {
    ROLE(batches), ROLE(mixed_batch), ROLE(bad_entries), ROLE(other_versions),
    ROLE(bad_configurations), ROLE(many_rings), ROLE(deadline), ROLE(no_extensions),
    ROLE(skipped_sends), ROLE(reused_entries), ROLE(entries_beside_a_completion), ROLE(unsuitable_options),
    ROLE(own_operations), ROLE(ended_operations), ROLE(invoked_operations), ROLE(blocking_receive),
    ROLE(plain_client), ROLE(plain_server), ROLE(all_sources),
    ROLE(calls), ROLE(buffers), ROLE(refusals), ROLE(attachments), ROLE(cancels),
    ROLE(outlives_server), ROLE(many_channels), ROLE(preempted_calls), ROLE(lone_calls),
    ROLE(holds_calls), ROLE(distrusts_server),
    ROLE(echo), ROLE(echo_with_few_slots), ROLE(manual_server),
    ROLE(greedy_client), ROLE(full_server), ROLE(turns), ROLE(two_sizes),
};

/* The parent's reply has a word for each letter of the name, and then a 0. */
static bool is_role(const char *name)
{
    for (int index = 0; seL4_GetMR(index) == (seL4_Word)name[index]; index++)
        if (!name[index])
            return true;
    return false;
}

_Noreturn void peer(void *record, size_t record_length, size_t control)
{
    OK(rel4_child_config(&config, record, record_length));
    first_grant = control + 1;
    next_slot = config.first_slot;
    config.first_slot += OWN_SLOTS;
    config.slots -= OWN_SLOTS;

    seL4_SetIPCBuffer(config.ipc_buffer);
    seL4_Call(control, seL4_MessageInfo_new(0, 0, 0, 0));
    for (size_t index = 0; index < COUNT(roles); index++) {
        if (is_role(roles[index].name)) {
            roles[index].play();
            rel4_exit(0);
        }
    }
    fail(__FILE__, __LINE__, "there is no such role");
}

asm(".pushsection .bss; .balign 16; .space 131072; stack_top:; .popsection\n"
    ".pushsection .text; .globl _start; _start: lla sp, stack_top; tail peer; .popsection");
