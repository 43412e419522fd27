/* Syscalls that no sound program makes. */
#include "bystander.h"
#include <netinet/in.h>
#include <sys/shm.h>
#include <sys/un.h>

/* The child of a clone exits at once, without using its stack. */
static long ecall(long number, const long words[7]) {
    register long a0 __asm__("a0") = words[0], a1 __asm__("a1") = words[1], a2 __asm__("a2") = words[2],
                  a3 __asm__("a3") = words[3], a4 __asm__("a4") = words[4], a5 __asm__("a5") = words[5],
                  a6 __asm__("a6") = words[6], a7 __asm__("a7") = number;
    __asm__ volatile("ecall\n bnez a0, 1f\n beqz %[clones], 1f\n li a7, 93\n ecall\n1:"
                     : "+r"(a0)
                     : "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5), "r"(a6), "r"(a7),
                       [clones] "r"((long)(number == SYS_clone || number == SYS_clone3))
                     : "memory");
    return a0;
}

/* The kernel's own syscalls have negative numbers. They take a capability in a0, and a message from a1 on. */
static void call_the_kernel(bool is_warm_up) {
    (void)is_warm_up;
    static const char text[] = "FORGED\n";
    long unknown_syscall = 2 << 12 | 11, memory_fault = 5 << 12 | 4, packed = 0;
    memcpy(&packed, text, sizeof text);
    for (long number = -1; number >= -70; number--) {
        TIMES(slot, 8) {
            EQ(ecall(number, (long[7]){slot, unknown_syscall, (long)abort, 0, 0, bystander, SIGKILL}), -ENOSYS);
            EQ(ecall(number, (long[7]){slot, memory_fault, (long)abort, (long)text, 0, 1}), -ENOSYS);
        }
        EQ(ecall(number, (long[7]){'F'}), -ENOSYS);
        EQ(ecall(number, (long[7]){(long)text, 7}), -ENOSYS);
        EQ(ecall(number, (long[7]){7, packed, packed, packed, packed, packed, packed}), -ENOSYS);
    }
}

/* The harness checks that this prints nothing, and that the next case logs one line. */
SERVER_CASE(negative_numbers) { check_harmless(call_the_kernel); }
SERVER_CASE(unimplemented) { TIMES(i, 2) FAILS(syscall(SYS_acct, 0), ENOSYS); }

#define SEED 1
#define CALLS_PER_CHILD 400
#define SCRATCH (8 * PAGE)
#define PICK(...) ({ long choices_[] = {__VA_ARGS__}; choices_[below(COUNT(choices_))]; })

static uint64_t state;
static char *scratch;

static uint64_t random_word(void) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 32;
}

static long below(long limit) { return (random_word() >> 8) % limit; }

static long argument(void) {
    static const char *const paths[] = {"a", "b", "d", "d/a", ".", "..", "", "/", "/dev/zero", "/proc/self/stat", "../kept"};
    switch (below(12)) {
    case 0: case 1: return 0;
    case 2: case 3: case 4: return below(16);
    case 5: return 1L << below(below(2) ? 16 : 64);
    case 6: return PICK(-1, AT_FDCWD, AT_FDCWD, INT_MAX, INT_MIN, LONG_MAX, -PAGE, PAGE - 1, bystander, 0xffffffc080200000);
    case 7: return (long)paths[below(COUNT(paths))];
    case 8: return (long)scratch + below(SCRATCH / PAGE) * PAGE;
    case 9: return (long)scratch + below(SCRATCH / 8) * 8;
    case 10: return below(2) ? (long)scratch + SCRATCH - below(32) : below(1024);
    default: return random_word();
    }
}

/* Half of the numbers are those of calls that do much with their arguments. */
static long call_number(void) {
    if (below(2)) return below(50) ? below(470) : (long)random_word();
    return PICK(SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_openat, SYS_close, SYS_dup3, SYS_fcntl,
                SYS_ioctl, SYS_lseek, SYS_ftruncate, SYS_getdents64, SYS_sendfile, SYS_renameat2, SYS_linkat, SYS_symlinkat,
                SYS_unlinkat, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_madvise, SYS_msync, SYS_futex, SYS_epoll_ctl, SYS_bind,
                SYS_connect, SYS_listen, SYS_sendto, SYS_sendmsg, SYS_recvmsg, SYS_setsockopt, SYS_getsockopt, SYS_shutdown);
}

static void call_at_random(void) {
    long number = call_number(), words[7];
    TIMES(i, 7) words[i] = argument();
    /* A destination is never random, so that nothing is sent beyond the guest's own loopback. */
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_port = htons(below(3)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un named = {AF_UNIX, "b"};
    long destination = PICK(0, 8, (long)&loopback, (long)&named), length = PICK(0, 2, sizeof loopback, sizeof named, -1);
    struct iovec piece = {(void *)words[3], words[4]};
    struct mmsghdr message = {.msg_hdr = {.msg_name = (void *)destination, .msg_namelen = length, .msg_iov = &piece,
                                          .msg_iovlen = below(2), .msg_control = (void *)words[5], .msg_controllen = words[6]}};
    switch ((int)number) {
    case SYS_connect: case SYS_bind: words[1] = destination, words[2] = length; break;
    case SYS_sendto: words[4] = destination, words[5] = length; break;
    case SYS_sendmmsg: words[2] = 1; /* fall through */
    case SYS_sendmsg: words[1] = (long)&message; break;
    case SYS_mmap: if (below(2)) words[3] = PICK(MAP_SHARED, MAP_PRIVATE) | PICK(0, MAP_FIXED, MAP_ANONYMOUS), words[5] = 0;
    }
    long result = ecall(number, words);
    /* A segment would rightly outlive the process. */
    if (number == SYS_shmget && result >= 0) shmctl(result, IPC_RMID, NULL);
}

/* Descriptors 0 to 13 are of every kind, and none leads to another process. */
static void open_descriptors(void) {
    OK(syscall(SYS_close_range, 0, ~0U, 0));
    OK(open("/dev/null", O_RDWR)), OK(open(".", O_RDONLY)), new_file("a", "text"), new_pipe(O_NONBLOCK);
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, (int[2]){0})), OK(socket(AF_UNIX, SOCK_DGRAM, 0));
    OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)), OK(socket(AF_INET, SOCK_DGRAM, 0));
    OK(syscall(SYS_epoll_create1, 0)), OK(syscall(SYS_eventfd2, 1, O_NONBLOCK));
    OK(syscall(SYS_timerfd_create, CLOCK_MONOTONIC, O_NONBLOCK)), OK(syscall(SYS_signalfd4, -1, only(SIGUSR1), 8, O_NONBLOCK));
}

/* Makes calls until it dies, gets stuck or has made its share. Returns how many it began. */
static long run_child(long first_call) {
    volatile long *begun = (long *)map(PAGE, RW, MAP_SHARED, -1);
    OK(mkdir("play", 0777)), OK(chmod("play", 0777));
    CHILD(child) {
        OK(setsid()), OK(chdir("play"));
        become_nobody();
        FAILS(kill(bystander, 0), EPERM);
        OK(mkdir("d", 0777));
        open_descriptors();
        scratch = map(SCRATCH + PAGE, RW, MAP_PRIVATE, -1);
        OK(mprotect(scratch + SCRATCH, PAGE, PROT_NONE));
        state = SEED + first_call;
        TIMES(i, SCRATCH / 8) ((long *)scratch)[i] = argument();
        signal(SIGPIPE, SIG_IGN);
        record(SIGALRM, 0);
        start_ticks();
        TIMES(i, CALLS_PER_CHILD) *begun = i + 1, call_at_random();
    }
    for (long seen = 0; sigtimedwait(only(SIGCHLD), NULL, MILLISECONDS(100)) < 0 && (!seen || seen != *begun);) seen = *begun;
    OK(kill(child, SIGKILL));
    kill(-child, SIGKILL);
    /* With CLONE_PARENT there are more children than one. */
    while (waitpid(-1, NULL, __WALL) > 0) {}
    sigtimedwait(only(SIGCHLD), NULL, MILLISECONDS(0));
    long count = *begun;
    CHECK(count > 0 && count <= CALLS_PER_CHILD);
    OK(munmap((void *)begun, PAGE));
    remove_tree("play");
    return count;
}

static void call_many_at_random(bool is_warm_up) {
    block(SIGCHLD);
    for (long done = is_warm_up ? 0 : 20000; done < (is_warm_up ? 20000 : 100000);) done += run_child(done);
}

SERVER_CASE(random_syscalls) { check_harmless(call_many_at_random); }
