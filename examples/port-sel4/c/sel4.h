/* The few libsel4 calls that the client uses, so that it builds with no seL4 source tree. */
#pragma once

typedef unsigned long seL4_Word;
typedef seL4_Word seL4_CPtr;
typedef struct { seL4_Word word; } seL4_MessageInfo_t;
typedef struct { seL4_Word tag, msg[120]; } seL4_IPCBuffer;

static seL4_IPCBuffer *ipc_buffer;

static inline void seL4_SetIPCBuffer(seL4_IPCBuffer *buffer) { ipc_buffer = buffer; }
static inline void seL4_SetMR(int index, seL4_Word word) { ipc_buffer->msg[index] = word; }
static inline seL4_Word seL4_GetMR(int index) { return ipc_buffer->msg[index]; }

static inline seL4_MessageInfo_t seL4_MessageInfo_new(seL4_Word label, seL4_Word unwrapped,
                                                      seL4_Word caps, seL4_Word length)
{
    return (seL4_MessageInfo_t){ label << 12 | unwrapped << 9 | caps << 7 | length };
}

static inline seL4_Word seL4_MessageInfo_get_length(seL4_MessageInfo_t info)
{
    return info.word & 0x7f;
}

/* The first four words travel in registers. */
static inline seL4_MessageInfo_t seL4_Call(seL4_CPtr endpoint, seL4_MessageInfo_t info)
{
    seL4_Word *words = ipc_buffer->msg;
    register seL4_Word a0 asm("a0") = endpoint, a1 asm("a1") = info.word;
    register seL4_Word a2 asm("a2") = words[0], a3 asm("a3") = words[1];
    register seL4_Word a4 asm("a4") = words[2], a5 asm("a5") = words[3];
    register long number asm("a7") = -1;
    asm volatile("ecall"
                 : "+r"(a0), "+r"(a1), "+r"(a2), "+r"(a3), "+r"(a4), "+r"(a5)
                 : "r"(number)
                 : "memory");
    words[0] = a2, words[1] = a3, words[2] = a4, words[3] = a5;
    return (seL4_MessageInfo_t){ a1 };
}
