/* A root task on the C library, with no SDK, broker or libsel4. It prints each step's error. */
#include "rel4.h"

enum { TCB = 1, CNODE = 2, VSPACE = 3, READ_WRITE = 3 };

struct boot_info {
    size_t before[4];
    void *ipc_buffer;
    size_t first_empty, between[13];
#ifdef REL4_MCS
    size_t sched_control[2];
#endif
    size_t first_untyped, end_of_untypeds;
    struct { size_t address; unsigned char size_bits, is_device; } untypeds[];
};

/* A program's own version must not clash with the library's. */
void *memcpy(void *to, const void *from, size_t count)
{
    while (count--)
        ((volatile char *)to)[count] = ((const char *)from)[count];
    return to;
}

void root(const struct boot_info *info)
{
    const size_t endpoint = info->first_empty, frame = endpoint + 1;
    rel4_config config = {
        .ipc_buffer = info->ipc_buffer, .tcb = TCB, .cnode = CNODE, .vspace = VSPACE,
        .first_slot = frame + 1, .slots = 100, .address = 32ul << 30, .entries = 8, .operations = 2,
    };
    for (size_t index = 0; index < info->end_of_untypeds - info->first_untyped; index++)
        if (!info->untypeds[index].is_device && info->untypeds[index].size_bits >= 20)
            config.untyped = info->first_untyped + index;
    rel4_ring *ring;
    rel4_print(rel4_error_text(rel4_init(&ring, &config)));

    rel4_prep_retype(rel4_get_sqe(ring), config.untyped, REL4_OBJECT_ENDPOINT, 0, CNODE, endpoint, 1);
    rel4_prep_retype(rel4_get_sqe(ring), config.untyped, REL4_OBJECT_PAGE, 0, CNODE, frame, 1);
    rel4_prep_send(rel4_get_sqe(ring), rel4_get_operation(ring, 0), endpoint);
    rel4_prep_recv(rel4_get_sqe(ring), rel4_get_operation(ring, 1), endpoint);
    /* This lies below the program, under the same page table. */
    rel4_prep_page_map(rel4_get_sqe(ring), frame, VSPACE, 0x1000, READ_WRITE, 0);
    rel4_prep_invoke(rel4_get_sqe(ring), frame, REL4_LABEL_PAGE_GET_ADDRESS, NULL, 0, NULL, 0);
    rel4_submit(ring);
    *(volatile int *)0x1000 = 1;
    for (const rel4_cqe *cqe; (cqe = rel4_peek_cqe(ring)); rel4_cqe_seen(ring))
        rel4_print(", "), rel4_print(rel4_error_text(cqe->error));
    rel4_destroy(ring);
    rel4_print(": finished\n");
    for (;;) {}
}

asm(".pushsection .bss; .balign 16; .space 16384; stack_top:; .popsection\n"
    ".pushsection .text; .globl _start; _start: lla sp, stack_top; tail root; .popsection");
