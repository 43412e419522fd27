/* Async syscalls and IPC for C programs: see docs/c.md.
 *
 * A ring, and all that it gives out, belongs to the thread that made it. A null pointer is never
 * followed: it gives an error, or the call does nothing. A mistake in preparing an entry is the
 * error of that entry's completion. Changing an entry after its submission does nothing, and the
 * ring's next submission or wait gives REL4_ERROR_REUSED_ENTRY.
 *
 * cbindgen makes this file from the crate rel4-c. To bring it up to date, run
 * `UPDATE_HEADER=1 cargo test -p rel4-c`. */

#ifndef REL4_H
#define REL4_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Define REL4_MCS for a root task with the `mcs` ABI, or REL4_SINGLE_CORE for one with `single-core`.
// A child of an SDK program defines neither, on any kernel.

// The types of objects, for `rel4_prep_retype`.
#ifndef REL4_MCS
#define REL4_OBJECT_UNTYPED 0
#define REL4_OBJECT_TCB 1
#define REL4_OBJECT_ENDPOINT 2
#define REL4_OBJECT_NOTIFICATION 3
#define REL4_OBJECT_CNODE 4
#define REL4_OBJECT_GIGA_PAGE 5
#define REL4_OBJECT_PAGE 6
#define REL4_OBJECT_MEGA_PAGE 7
#define REL4_OBJECT_PAGE_TABLE 8
#define REL4_OBJECT_OPERATION 256
#define REL4_OBJECT_UINTR_RECEIVER 257
#define REL4_OBJECT_SENDER_TABLE 258
#define REL4_OBJECT_SCHED_CONTEXT 384
#define REL4_OBJECT_REPLY 385
#else
#define REL4_OBJECT_UNTYPED 0
#define REL4_OBJECT_TCB 1
#define REL4_OBJECT_ENDPOINT 2
#define REL4_OBJECT_NOTIFICATION 3
#define REL4_OBJECT_CNODE 4
#define REL4_OBJECT_GIGA_PAGE 7
#define REL4_OBJECT_PAGE 8
#define REL4_OBJECT_MEGA_PAGE 9
#define REL4_OBJECT_PAGE_TABLE 10
#define REL4_OBJECT_OPERATION 256
#define REL4_OBJECT_UINTR_RECEIVER 257
#define REL4_OBJECT_SENDER_TABLE 258
#define REL4_OBJECT_SCHED_CONTEXT 5
#define REL4_OBJECT_REPLY 6
#endif

// The bits of `seL4_CapRights`. Combine them with `|`.
#define REL4_RIGHTS_WRITE 1
#define REL4_RIGHTS_READ 2
#define REL4_RIGHTS_GRANT 4
#define REL4_RIGHTS_GRANT_REPLY 8
#define REL4_RIGHTS_READ_WRITE 3
#define REL4_RIGHTS_ALL 15

// `seL4_RISCV_VMAttributes`. With none set, a mapping is executable.
#define REL4_VM_EXECUTE_NEVER 1

// The labels of invocations, for `rel4_prep_invoke`. Those from 256 up are extensions.
#define REL4_LABEL_UNTYPED_RETYPE 1
#define REL4_LABEL_TCB_READ_REGISTERS 2
#define REL4_LABEL_TCB_WRITE_REGISTERS 3
#define REL4_LABEL_TCB_COPY_REGISTERS 4
#define REL4_LABEL_TCB_CONFIGURE 5
#define REL4_LABEL_TCB_SET_PRIORITY 6
#define REL4_LABEL_TCB_SET_MC_PRIORITY 7
#define REL4_LABEL_TCB_SET_SCHED_PARAMS 8
#define REL4_LABEL_TCB_SET_SYSCALL_BUFFER 256
#define REL4_LABEL_UINTR_CONTROL_ATTACH 257
#define REL4_LABEL_TCB_DETACH_UINTR 258
#define REL4_LABEL_IRQ_HANDLER_ROUTE 259
#define REL4_LABEL_OPERATION_BIND 260
#define REL4_LABEL_OPERATION_CALL 261
#define REL4_LABEL_OPERATION_SEND 262
#define REL4_LABEL_OPERATION_RECV 263
#define REL4_LABEL_OPERATION_REPLY 264
#define REL4_LABEL_OPERATION_REPLY_RECV 265
#define REL4_LABEL_OPERATION_CANCEL 266
#define REL4_LABEL_TCB_SET_FOREIGN 267
#define REL4_LABEL_TCB_READ_CONTEXT 268
#define REL4_LABEL_TCB_WRITE_CONTEXT 269
#define REL4_LABEL_TCB_SYNC_INSTRUCTIONS 270
#define REL4_LABEL_TCB_SET_ABI 271
#define REL4_LABEL_TCB_SHARE_SCHED_CONTEXT 272
#define REL4_LABEL_SCHED_CONTEXT_CONFIGURE_WITHIN 273
#define REL4_LABEL_SCHED_CONTEXT_CHARGE 274
#define REL4_LABEL_UINTR_CONTROL_ATTACH_RECEIVER 400
#define REL4_LABEL_SENDER_TABLE_SET 401
#define REL4_LABEL_SENDER_TABLE_CLEAR 402
#define REL4_LABEL_CONSOLE_WRITE 511

// Those that each ABI numbers in its own way.
#if defined(REL4_MCS)
#define REL4_LABEL_TCB_SET_IPC_BUFFER 10
#define REL4_LABEL_TCB_SET_SPACE 11
#define REL4_LABEL_TCB_SUSPEND 12
#define REL4_LABEL_TCB_RESUME 13
#define REL4_LABEL_TCB_BIND_NOTIFICATION 14
#define REL4_LABEL_TCB_UNBIND_NOTIFICATION 15
#define REL4_LABEL_TCB_SET_TLS_BASE 16
#define REL4_LABEL_TCB_SET_FLAGS 17
#define REL4_LABEL_CNODE_REVOKE 18
#define REL4_LABEL_CNODE_DELETE 19
#define REL4_LABEL_CNODE_CANCEL_BADGED_SENDS 20
#define REL4_LABEL_CNODE_COPY 21
#define REL4_LABEL_CNODE_MINT 22
#define REL4_LABEL_CNODE_MOVE 23
#define REL4_LABEL_CNODE_MUTATE 24
#define REL4_LABEL_CNODE_ROTATE 25
#define REL4_LABEL_IRQ_CONTROL_GET 26
#define REL4_LABEL_IRQ_HANDLER_ACK 27
#define REL4_LABEL_IRQ_HANDLER_SET_NOTIFICATION 28
#define REL4_LABEL_IRQ_HANDLER_CLEAR 29
#define REL4_LABEL_DOMAIN_SET 30
#define REL4_LABEL_DOMAIN_SCHEDULE_CONFIGURE 31
#define REL4_LABEL_DOMAIN_SCHEDULE_SET_START 32
#define REL4_LABEL_PAGE_TABLE_MAP 39
#define REL4_LABEL_PAGE_TABLE_UNMAP 40
#define REL4_LABEL_PAGE_MAP 41
#define REL4_LABEL_PAGE_UNMAP 42
#define REL4_LABEL_PAGE_GET_ADDRESS 43
#define REL4_LABEL_ASID_CONTROL_MAKE_POOL 44
#define REL4_LABEL_ASID_POOL_ASSIGN 45
#define REL4_LABEL_IRQ_CONTROL_GET_TRIGGER 46
#define REL4_LABEL_TCB_SET_TIMEOUT_ENDPOINT 9
#define REL4_LABEL_SCHED_CONTROL_CONFIGURE_FLAGS 33
#define REL4_LABEL_SCHED_CONTEXT_BIND 34
#define REL4_LABEL_SCHED_CONTEXT_UNBIND 35
#define REL4_LABEL_SCHED_CONTEXT_UNBIND_OBJECT 36
#define REL4_LABEL_SCHED_CONTEXT_CONSUMED 37
#define REL4_LABEL_SCHED_CONTEXT_YIELD_TO 38
#elif defined(REL4_SINGLE_CORE)
#define REL4_LABEL_TCB_SET_IPC_BUFFER 9
#define REL4_LABEL_TCB_SET_SPACE 10
#define REL4_LABEL_TCB_SUSPEND 11
#define REL4_LABEL_TCB_RESUME 12
#define REL4_LABEL_TCB_BIND_NOTIFICATION 13
#define REL4_LABEL_TCB_UNBIND_NOTIFICATION 14
#define REL4_LABEL_TCB_SET_TLS_BASE 15
#define REL4_LABEL_TCB_SET_FLAGS 16
#define REL4_LABEL_CNODE_REVOKE 17
#define REL4_LABEL_CNODE_DELETE 18
#define REL4_LABEL_CNODE_CANCEL_BADGED_SENDS 19
#define REL4_LABEL_CNODE_COPY 20
#define REL4_LABEL_CNODE_MINT 21
#define REL4_LABEL_CNODE_MOVE 22
#define REL4_LABEL_CNODE_MUTATE 23
#define REL4_LABEL_CNODE_ROTATE 24
#define REL4_LABEL_CNODE_SAVE_CALLER 25
#define REL4_LABEL_IRQ_CONTROL_GET 26
#define REL4_LABEL_IRQ_HANDLER_ACK 27
#define REL4_LABEL_IRQ_HANDLER_SET_NOTIFICATION 28
#define REL4_LABEL_IRQ_HANDLER_CLEAR 29
#define REL4_LABEL_DOMAIN_SET 30
#define REL4_LABEL_DOMAIN_SCHEDULE_CONFIGURE 31
#define REL4_LABEL_DOMAIN_SCHEDULE_SET_START 32
#define REL4_LABEL_PAGE_TABLE_MAP 33
#define REL4_LABEL_PAGE_TABLE_UNMAP 34
#define REL4_LABEL_PAGE_MAP 35
#define REL4_LABEL_PAGE_UNMAP 36
#define REL4_LABEL_PAGE_GET_ADDRESS 37
#define REL4_LABEL_ASID_CONTROL_MAKE_POOL 38
#define REL4_LABEL_ASID_POOL_ASSIGN 39
#define REL4_LABEL_IRQ_CONTROL_GET_TRIGGER 40
#define REL4_LABEL_TCB_SET_TIMEOUT_ENDPOINT 384
#define REL4_LABEL_SCHED_CONTROL_CONFIGURE_FLAGS 385
#define REL4_LABEL_SCHED_CONTEXT_BIND 386
#define REL4_LABEL_SCHED_CONTEXT_UNBIND 387
#define REL4_LABEL_SCHED_CONTEXT_UNBIND_OBJECT 388
#define REL4_LABEL_SCHED_CONTEXT_CONSUMED 389
#define REL4_LABEL_SCHED_CONTEXT_YIELD_TO 390
#else
#define REL4_LABEL_TCB_SET_IPC_BUFFER 9
#define REL4_LABEL_TCB_SET_SPACE 10
#define REL4_LABEL_TCB_SUSPEND 11
#define REL4_LABEL_TCB_RESUME 12
#define REL4_LABEL_TCB_BIND_NOTIFICATION 13
#define REL4_LABEL_TCB_UNBIND_NOTIFICATION 14
#define REL4_LABEL_TCB_SET_AFFINITY 15
#define REL4_LABEL_TCB_SET_TLS_BASE 16
#define REL4_LABEL_TCB_SET_FLAGS 17
#define REL4_LABEL_CNODE_REVOKE 18
#define REL4_LABEL_CNODE_DELETE 19
#define REL4_LABEL_CNODE_CANCEL_BADGED_SENDS 20
#define REL4_LABEL_CNODE_COPY 21
#define REL4_LABEL_CNODE_MINT 22
#define REL4_LABEL_CNODE_MOVE 23
#define REL4_LABEL_CNODE_MUTATE 24
#define REL4_LABEL_CNODE_ROTATE 25
#define REL4_LABEL_CNODE_SAVE_CALLER 26
#define REL4_LABEL_IRQ_CONTROL_GET 27
#define REL4_LABEL_IRQ_HANDLER_ACK 28
#define REL4_LABEL_IRQ_HANDLER_SET_NOTIFICATION 29
#define REL4_LABEL_IRQ_HANDLER_CLEAR 30
#define REL4_LABEL_DOMAIN_SET 31
#define REL4_LABEL_DOMAIN_SCHEDULE_CONFIGURE 32
#define REL4_LABEL_DOMAIN_SCHEDULE_SET_START 33
#define REL4_LABEL_PAGE_TABLE_MAP 34
#define REL4_LABEL_PAGE_TABLE_UNMAP 35
#define REL4_LABEL_PAGE_MAP 36
#define REL4_LABEL_PAGE_UNMAP 37
#define REL4_LABEL_PAGE_GET_ADDRESS 38
#define REL4_LABEL_ASID_CONTROL_MAKE_POOL 39
#define REL4_LABEL_ASID_POOL_ASSIGN 40
#define REL4_LABEL_IRQ_CONTROL_GET_TRIGGER 41
#define REL4_LABEL_TCB_SET_TIMEOUT_ENDPOINT 384
#define REL4_LABEL_SCHED_CONTROL_CONFIGURE_FLAGS 385
#define REL4_LABEL_SCHED_CONTEXT_BIND 386
#define REL4_LABEL_SCHED_CONTEXT_UNBIND 387
#define REL4_LABEL_SCHED_CONTEXT_UNBIND_OBJECT 388
#define REL4_LABEL_SCHED_CONTEXT_CONSUMED 389
#define REL4_LABEL_SCHED_CONTEXT_YIELD_TO 390
#endif

// A signal that is meant for the ring has a badge of only these bits, and at least one of them.
#define REL4_SIGNAL_BADGES 0xfffffffeul

// The most words in a message on a channel, apart from its buffer.
#define REL4_MESSAGE_WORDS 13

// The same in bytes.
#define REL4_MESSAGE_BYTES 104

// Why a function or an entry failed. The numbers up to 10 are those of `seL4_Error`.
typedef enum rel4_error {
    // No error.
    REL4_ERROR_NONE = 0,
    // `seL4_InvalidArgument`.
    REL4_ERROR_INVALID_ARGUMENT = 1,
    // `seL4_InvalidCapability`.
    REL4_ERROR_INVALID_CAPABILITY = 2,
    // `seL4_IllegalOperation`.
    REL4_ERROR_ILLEGAL_OPERATION = 3,
    // `seL4_RangeError`.
    REL4_ERROR_RANGE_ERROR = 4,
    // `seL4_AlignmentError`.
    REL4_ERROR_ALIGNMENT_ERROR = 5,
    // `seL4_FailedLookup`.
    REL4_ERROR_FAILED_LOOKUP = 6,
    // `seL4_TruncatedMessage`.
    REL4_ERROR_TRUNCATED_MESSAGE = 7,
    // `seL4_DeleteFirst`.
    REL4_ERROR_DELETE_FIRST = 8,
    // `seL4_RevokeFirst`.
    REL4_ERROR_REVOKE_FIRST = 9,
    // `seL4_NotEnoughMemory`.
    REL4_ERROR_NOT_ENOUGH_MEMORY = 10,
    // A pointer is null.
    REL4_ERROR_NULL_POINTER = 32,
    // This is not the start-up record of a parent with this version of the SDK.
    REL4_ERROR_BAD_RECORD = 33,
    // The ring has no such operation: `config.operations` sets how many it has.
    REL4_ERROR_NO_SUCH_OPERATION = 34,
    // The call cannot be answered: the endpoint's capability lacks GrantReply, or the server has lost
    // the right to reply.
    REL4_ERROR_NO_REPLY_RIGHT = 35,
    // A channel's capacity or buffer bytes are not a power of two in their range.
    REL4_ERROR_BAD_OPTIONS = 36,
    // A server's name is UTF-8 of at most 64 bytes.
    REL4_ERROR_BAD_NAME = 37,
    // The ring has no such listener, request, or channel of that side.
    REL4_ERROR_BAD_HANDLE = 38,
    // The entry was submitted without being prepared.
    REL4_ERROR_UNPREPARED = 39,
    // The kernel has no syscall buffers, or the ring has lost its own.
    REL4_ERROR_NO_EXTENSIONS = 40,
    // The ring has no channels: `config.broker` or `config.channels` is 0.
    REL4_ERROR_NO_BROKER = 41,
    // The ring has used all of `config.slots`.
    REL4_ERROR_OUT_OF_SLOTS = 42,
    // The ring has used all of `config.channels`, its 16 listeners, or its addresses.
    REL4_ERROR_OUT_OF_CHANNELS = 43,
    // The process has as many channels, names or threads as the broker allows.
    REL4_ERROR_QUOTA = 44,
    // The parent has not allowed this process to use or serve that name.
    REL4_ERROR_DENIED = 45,
    // Another server listens under this name.
    REL4_ERROR_NAME_IN_USE = 46,
    // The server has another protocol number, or shares its name with other options.
    REL4_ERROR_VERSION_MISMATCH = 47,
    // The channel is closed, or the peer is gone or has broken the rules.
    REL4_ERROR_DISCONNECTED = 48,
    // The server dropped the request.
    REL4_ERROR_UNANSWERED = 49,
    // A message, or its buffer, is larger than the room for it.
    REL4_ERROR_TOO_LARGE = 50,
    // A message on a channel carried a capability, which C cannot receive.
    REL4_ERROR_UNSUPPORTED_CAPABILITY = 51,
    // A message on a channel carried shared memory or a client, which C cannot receive.
    REL4_ERROR_UNSUPPORTED_TRANSFER = 52,
    // Another entry is using the operation.
    REL4_ERROR_BUSY = 53,
    // The endpoint or notification was deleted, or the sends of its badge were cancelled.
    REL4_ERROR_INTERRUPTED = 54,
    // A capability of the operation is missing, is of the wrong kind, or lacks a right.
    REL4_ERROR_REFUSED = 55,
    // The entry was cancelled.
    REL4_ERROR_CANCELLED = 56,
    // No waiting entry has this user data.
    REL4_ERROR_NOT_FOUND = 57,
    // The deadline came before the wait ended.
    REL4_ERROR_TIMED_OUT = 58,
    // No entry is in use, so no completion can come.
    REL4_ERROR_NOTHING_IN_FLIGHT = 59,
    // All entries are in use, and a completion waits for `rel4_cqe_seen`.
    REL4_ERROR_UNSEEN_COMPLETION = 60,
    // An entry was prepared twice, or changed after its submission: take a new one each time.
    REL4_ERROR_REUSED_ENTRY = 61,
    // Only a channel's call, send or reply sends a buffer, and only its call or receive gets one.
    REL4_ERROR_BAD_BUFFER = 62,
    // This kind of entry has a result, which `rel4_sqe_skip_success` would lose.
    REL4_ERROR_BAD_SKIP = 63,
    // The thread has a ring already, or a syscall buffer or a bound notification of its own.
    REL4_ERROR_HAS_RING = 80,
    // `config.ipc_buffer` is null or is not aligned to 1024 bytes.
    REL4_ERROR_CONFIG_IPC_BUFFER = 81,
    // `config.tcb` is not a TCB.
    REL4_ERROR_CONFIG_TCB = 82,
    // `config.cnode` is not the thread's root CNode.
    REL4_ERROR_CONFIG_CNODE = 83,
    // `config.vspace` is not an address space.
    REL4_ERROR_CONFIG_VSPACE = 84,
    // `config.untyped` is not untyped RAM.
    REL4_ERROR_CONFIG_UNTYPED = 85,
    // `config.first_slot` and `config.slots` cover a slot that is occupied or does not exist.
    REL4_ERROR_CONFIG_SLOTS = 86,
    // `config.address` does not start an aligned GiB that has no page table.
    REL4_ERROR_CONFIG_ADDRESS = 87,
    // `config.entries` is not from 1 to 8192.
    REL4_ERROR_CONFIG_ENTRIES = 88,
    // `config.operations` is over 4096.
    REL4_ERROR_CONFIG_OPERATIONS = 89,
    // `config.channels` is over 256.
    REL4_ERROR_CONFIG_CHANNELS = 90,
    // `config.broker` is neither 0 nor the broker's endpoint.
    REL4_ERROR_CONFIG_BROKER = 91,
    // `config.uintr_control` is neither 0 nor a UintrControl capability.
    REL4_ERROR_CONFIG_UINTR_CONTROL = 92,
    // `config.untyped` has too little memory left.
    REL4_ERROR_OUT_OF_MEMORY = 93,
    // The kernel has only version 1 of the extensions, so `config.operations` must be 0.
    REL4_ERROR_OLD_KERNEL = 94,
} rel4_error;

// A submission entry.
typedef struct rel4_sqe rel4_sqe;

// One thread's entries, completions, operations and channels. Only that thread may use it.
typedef struct rel4_ring rel4_ring;

// What a ring is made from. Start with `rel4_child_config`, or else with zeroes.
typedef struct rel4_config {
    // The calling thread's IPC buffer. Any function of the ring may overwrite its message.
    void *ipc_buffer;
    // The calling thread. It has no bound notification and no syscall buffer.
    size_t tcb;
    // Its root CNode, whose guard makes the number of each slot its address.
    size_t cnode;
    // Its address space.
    size_t vspace;
    // Untyped memory for the ring's frames and kernel objects. The program may use it too.
    size_t untyped;
    // The first of the empty slots that the ring may fill.
    size_t first_slot;
    // How many there are.
    size_t slots;
    // The start of an aligned GiB of addresses, with no page table, that only the ring uses.
    size_t address;
    // How many entries can be in use at once: 1 to 8192.
    size_t entries;
    // How many operations the ring has: at most 4096.
    size_t operations;
    // How many channels can be open at once, as client and as server together: at most 256.
    size_t channels;
    // The broker's endpoint, or 0 to do without channels.
    size_t broker;
    // The core that the thread runs on.
    size_t core;
    // The `UintrControl` capability for the `aia` backend, or 0 for `notify`.
    size_t uintr_control;
    // The rate of `rel4_ticks`, for the program to work out deadlines. The ring does not read it.
    uint64_t ticks_per_second;
} rel4_config;

// What came of an entry. A number that does not apply to its kind is 0.
typedef struct rel4_cqe {
    // What `rel4_sqe_set_data` gave the entry.
    uint64_t user_data;
    // Why it failed, or `REL4_ERROR_NONE`.
    enum rel4_error error;
    // The label of a message from a channel.
    uint32_t label;
    // The channel that was connected, or that a request came on.
    uint64_t channel;
    // The request to reply to, or 0 if its sender wants no reply.
    uint64_t request;
    // The number of the process that sent the request. The broker says so, and no client can forge it.
    uint64_t process;
    // The badge that the parent of that process gave it. It cannot be forged either. An endpoint's
    // badge is not here, but in the operation.
    uint64_t badge;
    // The bytes in the message's buffer, also if they did not fit.
    size_t buffer_length;
    // How many bytes of `words` count.
    size_t length;
    // A message from a channel, or the kernel's reply to an invocation, or the details of its error.
    size_t words[REL4_MESSAGE_WORDS];
} rel4_cqe;

// The memory that an operation sends from and receives into. From `tag` on it is laid out as a
// `seL4_IPCBuffer`. Leave it alone from the submission of an entry for it until that completes.
typedef struct rel4_operation {
    // The library's own.
    size_t reserved;
    // After a receive, the sender's badge, and after a wait, the bits of the signal. After
    // `REL4_ERROR_CANCELLED` it is 1 for a call that the server had received already, and otherwise 0.
    size_t badge;
    // The word of a `seL4_MessageInfo_t`: see `rel4_tag`.
    size_t tag;
    // The message.
    size_t words[120];
    // Neither the kernel nor the library uses it.
    size_t user_data;
    // Extra capabilities going out, badges of unwrapped ones coming in.
    size_t caps_or_badges[3];
    // The CNode that receives a capability.
    size_t receive_cnode;
    // The slot in that CNode.
    size_t receive_index;
    // The depth of that slot.
    size_t receive_depth;
} rel4_operation;

// A server's settings for each of its channels. Zero stands for the default in each field.
typedef struct rel4_channel_options {
    // How many requests a client can have unanswered: a power of two from 2 to 4096, or else 256.
    size_t capacity;
    // The bytes that each end has for its buffers: a power of two from 4 KiB to 16 MiB, or else 64 KiB.
    size_t buffer_bytes;
    // A number that clients must present.
    uint64_t protocol;
    // Lets several servers with the same options listen under the name.
    bool shared;
} rel4_channel_options;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Fills in the configuration for the first thread of a child of an SDK program, with 256 entries, 16
// channels and no operations. `record` and `length` are what the thread starts with in `a0` and `a1`.
enum rel4_error rel4_child_config(struct rel4_config *config,
                                  const void *record,
                                  size_t length);

// Makes a ring for the calling thread, which can have one at a time. It binds a notification to the
// thread. An error names the field that is wrong, and leaves nothing of the ring.
enum rel4_error rel4_init(struct rel4_ring **ring, const struct rel4_config *config);

// Closes the ring's channels, ends its operations, and frees its slots and addresses. Entries that have
// not completed never will.
void rel4_destroy(struct rel4_ring *ring);

// An entry to prepare, or null if all are in use. It is in use until its completion has been seen.
struct rel4_sqe *rel4_get_sqe(struct rel4_ring *ring);

// Gives an entry to prepare. If all are in use, it submits, and sleeps until one is free, as after
// `rel4_sqe_skip_success`. If a completion has to be seen first, it gives `REL4_ERROR_UNSEEN_COMPLETION`.
enum rel4_error rel4_wait_sqe(struct rel4_ring *ring,
                              struct rel4_sqe **sqe);

// The same, but gives `REL4_ERROR_TIMED_OUT` once `rel4_ticks` has reached the deadline.
enum rel4_error rel4_wait_sqe_until(struct rel4_ring *ring,
                                    struct rel4_sqe **sqe,
                                    uint64_t deadline);

// Starts the entries that were taken since the last submission, in that order. A message is in its
// channel, if that has room, before a later invocation runs, and an invocation has run before a later
// entry starts. Invocations have completed when it returns. An entry's error is in its completion, and
// stops no other entry.
enum rel4_error rel4_submit(struct rel4_ring *ring);

// The oldest completion that has not been seen, or null. It submits nothing and does not sleep.
const struct rel4_cqe *rel4_peek_cqe(struct rel4_ring *ring);

// Gives the oldest completion that has not been seen. If there is none, it submits, and sleeps until
// any entry completes. The result says nothing of that entry's own error. Once no entry is in use, it
// gives `REL4_ERROR_NOTHING_IN_FLIGHT`.
enum rel4_error rel4_wait_cqe(struct rel4_ring *ring,
                              const struct rel4_cqe **cqe);

// The same, but gives `REL4_ERROR_TIMED_OUT` once `rel4_ticks` has reached the deadline. It sleeps until
// then also if no entry is in use.
enum rel4_error rel4_wait_cqe_until(struct rel4_ring *ring,
                                    const struct rel4_cqe **cqe,
                                    uint64_t deadline);

// Marks the oldest completion as seen, if there is one. Its memory goes to a later entry.
void rel4_cqe_seen(struct rel4_ring *ring);

// The processor's `time` counter.
uint64_t rel4_ticks(void);

// A line of text for a `rel4_error`.
const char *rel4_error_text(int error);

// Prints a string on the kernel's console, with one `seL4_DebugPutChar` for each byte. It needs no ring.
void rel4_print(const char *text);

// Ends a child of an SDK program, with all its threads. In any other program it is a fault.
void rel4_exit(uint8_t status) __attribute__((noreturn));

// Sets the number that comes back in the entry's completion. It is 0 otherwise.
void rel4_sqe_set_data(struct rel4_sqe *sqe, uint64_t user_data);

// Has the entry give a completion only if it fails. If it succeeds, it is free again at once.
// It suits an invocation, a send, a reply, a drop and a cancel. Other entries have a result, and fail
// with `REL4_ERROR_BAD_SKIP`.
void rel4_sqe_skip_success(struct rel4_sqe *sqe);

// Cancels one earlier entry that has this user data and still waits, or fails with
// `REL4_ERROR_NOT_FOUND`. That entry completes with `REL4_ERROR_CANCELLED`, or with its own result if
// it ends first. A request that was sent still reaches its server.
void rel4_prep_cancel(struct rel4_sqe *sqe,
                      uint64_t user_data);

// Any invocation of a kernel object, with a `REL4_LABEL_`, at most 10 words and at most 3 extra
// capabilities. Both arrays are copied. The completion has the reply's words.
void rel4_prep_invoke(struct rel4_sqe *sqe,
                      size_t cptr,
                      size_t label,
                      const size_t *words,
                      size_t word_count,
                      const size_t *caps,
                      size_t cap_count);

// `seL4_Untyped_Retype`, into the slots of `cnode` itself from `first_slot` on.
void rel4_prep_retype(struct rel4_sqe *sqe,
                      size_t untyped,
                      size_t object_type,
                      size_t size_bits,
                      size_t cnode,
                      size_t first_slot,
                      size_t count);

// `seL4_RISCV_Page_Map`.
void rel4_prep_page_map(struct rel4_sqe *sqe,
                        size_t frame,
                        size_t vspace,
                        size_t address,
                        size_t rights,
                        size_t attributes);

// `seL4_RISCV_Page_Unmap`.
void rel4_prep_page_unmap(struct rel4_sqe *sqe, size_t frame);

// `seL4_Signal`.
void rel4_prep_signal(struct rel4_sqe *sqe, size_t notification);

// The operation with this index. One entry at a time can use it. From `config.operations` up it gives
// spare memory, so the program can write its message, and the entry fails with
// `REL4_ERROR_NO_SUCH_OPERATION`.
struct rel4_operation *rel4_get_operation(struct rel4_ring *ring,
                                          size_t index);

// The tag of a message with `length` words and `caps` extra capabilities. Larger counts than 120 and 3
// are cut down to those.
size_t rel4_tag(size_t label,
                size_t caps,
                size_t length);

// The label in a tag.
size_t rel4_tag_label(size_t tag);

// The number of extra capabilities in a tag.
size_t rel4_tag_caps(size_t tag);

// The number of words in a tag.
size_t rel4_tag_length(size_t tag);

// `seL4_Call` with the operation's message, which the reply overwrites. The endpoint's capability needs
// Write, and Grant or GrantReply.
void rel4_prep_call(struct rel4_sqe *sqe,
                    struct rel4_operation *operation,
                    size_t endpoint);

// `seL4_Send` with the operation's message.
void rel4_prep_send(struct rel4_sqe *sqe, struct rel4_operation *operation, size_t endpoint);

// `seL4_Recv` into the operation, which then holds the right to reply.
void rel4_prep_recv(struct rel4_sqe *sqe, struct rel4_operation *operation, size_t endpoint);

// `seL4_Reply` with the operation's message, to the call that it has received.
void rel4_prep_reply(struct rel4_sqe *sqe, struct rel4_operation *operation);

// `seL4_ReplyRecv`: that reply, and then the next receive.
void rel4_prep_reply_recv(struct rel4_sqe *sqe, struct rel4_operation *operation, size_t endpoint);

// `seL4_Wait` on a notification that is bound to no thread. The operation gets the badge.
void rel4_prep_wait(struct rel4_sqe *sqe, struct rel4_operation *operation, size_t notification);

// Listens under a name that the parent has allowed with `serves`. `options` may be null. Clients are
// let in while the thread submits, peeks or waits. If the ring has no room for one, it closes the newest
// channel of the process with the most, if that has at least two more than the newcomer's process.
// Otherwise the newcomer finds its channel closed.
enum rel4_error rel4_listen(struct rel4_ring *ring,
                            const char *name,
                            const struct rel4_channel_options *options,
                            uint64_t *listener);

// Frees the listener's name and closes its channels. Its receives fail with `REL4_ERROR_DISCONNECTED`.
enum rel4_error rel4_unlisten(struct rel4_ring *ring,
                              uint64_t listener);

// Closes a channel at either end, unless it is closed. The peer still gets what was sent, and the
// entries that wait here fail with `REL4_ERROR_DISCONNECTED`.
enum rel4_error rel4_close(struct rel4_ring *ring, uint64_t channel);

// Connects to a name that the parent has allowed with `uses`, and waits for its server if there is
// none yet. The name is copied. The completion has the channel.
void rel4_prep_connect(struct rel4_sqe *sqe, const char *name, uint64_t protocol);

// Calls the server with at most `REL4_MESSAGE_BYTES`, which are copied. If the channel is full, the
// entry waits its turn. The completion has the reply.
void rel4_prep_channel_call(struct rel4_sqe *sqe,
                            uint64_t channel,
                            uint32_t label,
                            const void *bytes,
                            size_t length);

// The same with no reply. It completes once the message is in the channel.
void rel4_prep_channel_send(struct rel4_sqe *sqe,
                            uint64_t channel,
                            uint32_t label,
                            const void *bytes,
                            size_t length);

// Receives one request from any client of the listener. The completion has the message, its sender, and
// the `channel` and `request` to reply to. A request that cannot be received is dropped, and the
// completion has its sender and the reason.
void rel4_prep_channel_recv(struct rel4_sqe *sqe,
                            uint64_t listener);

// Replies to a request, at any time and in any order. It waits only for room for its buffer. A reply to
// request 0 goes nowhere. After an error on an open channel, the request still needs a reply.
void rel4_prep_channel_reply(struct rel4_sqe *sqe,
                             uint64_t channel,
                             uint64_t request,
                             uint32_t label,
                             const void *bytes,
                             size_t length);

// Drops a request: its call fails as unanswered.
void rel4_prep_channel_drop(struct rel4_sqe *sqe, uint64_t channel, uint64_t request);

// Waits until the channel is closed and its last request has been received.
void rel4_prep_channel_closed(struct rel4_sqe *sqe, uint64_t channel);

// Adds a buffer to a prepared call, send or reply on a channel. The bytes must stay until the entry
// completes, since they are copied only when the channel has room. Any other entry fails with
// `REL4_ERROR_BAD_BUFFER`.
void rel4_sqe_send_buffer(struct rel4_sqe *sqe, const void *bytes, size_t length);

// Gives a prepared call or receive on a channel room for the buffer that may come with its message,
// until the entry completes. A larger buffer is `REL4_ERROR_TOO_LARGE`. Any other entry fails with
// `REL4_ERROR_BAD_BUFFER`.
void rel4_sqe_receive_buffer(struct rel4_sqe *sqe, void *room, size_t length);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* REL4_H */
