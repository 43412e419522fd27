/* The client of stages 1 and 2: freestanding C that knows only seL4_Call. */
#include "sel4.h"

static int is_answered_right(seL4_CPtr server, seL4_Word n)
{
    seL4_SetMR(0, 21 * n);
    seL4_SetMR(1, 34 * n);
    seL4_MessageInfo_t reply = seL4_Call(server, seL4_MessageInfo_new(0, 0, 0, 2));
    return seL4_MessageInfo_get_length(reply) == 1 && seL4_GetMR(0) == n;
}

/* A child starts with these arguments. Its grants are in the order that its parent gave them. */
_Noreturn void client(char *above_ipc_buffer, seL4_Word unused, seL4_CPtr first_grant)
{
    (void)unused;
    seL4_SetIPCBuffer((seL4_IPCBuffer *)(above_ipc_buffer - 4096));
    const seL4_CPtr server = first_grant, control = first_grant + 1;

    for (seL4_Word right = 0;;) {
        seL4_SetMR(0, right);
        seL4_Call(control, seL4_MessageInfo_new(0, 0, 0, 1));
        const seL4_Word calls = seL4_GetMR(0);
        right = 0;
        for (seL4_Word n = 1; n <= calls; n++)
            right += is_answered_right(server, n);
    }
}

/* It starts with no stack. */
asm(".pushsection .bss; .balign 16; .space 4096; stack_top:; .popsection\n"
    ".pushsection .text; .globl _start; _start: lla sp, stack_top; tail client; .popsection");
