/* What every test file includes. runner.c has the functions. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* A case runs in a process group and an empty directory of its own, with a umask of 022. */
#define CASE(name) DEFINE(name, PORTABLE)
/* A case that runs only on rel4-linux: qemu-user gets it wrong, or it needs root or changes the system. */
#define SERVER_CASE(name) DEFINE(name, SERVER_ONLY)
/* What this program does in place of the cases when `exec_role` or ROLE=name has started it. */
#define ROLE(name) DEFINE(name, AFTER_EXEC)

enum kind { PORTABLE, SERVER_ONLY, AFTER_EXEC };
void add_case(const char *file, const char *name, enum kind, void (*)(void));
#define DEFINE(name, kind) \
    static void case_##name(void); \
    __attribute__((constructor)) static void add_##name(void) { add_case(__FILE__, #name, kind, case_##name); } \
    static void case_##name(void)

/* A check that fails prints why, and ends its process with status 101. */
_Noreturn void fail(const char *file, int line, const char *expression, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL(#condition, "is false"))
#define EQ(left, right) ({ long l_ = (long)(left), r_ = (long)(right); \
    if (l_ != r_) FAIL(#left, "is %ld (%#lx), not %ld (%#lx)", l_, l_, r_, r_); })
#define SAME(left, right) ({ const char *l_ = (left), *r_ = (right); \
    if (!l_ || strcmp(l_, r_)) FAIL(#left, "is \"%s\", not \"%s\"", l_ ? l_ : "(null)", r_); })
/* Yields the call's result. */
#define OK(call) ({ __auto_type v_ = (call); if ((long)v_ == -1) FAIL(#call, "failed"); v_; })
#define FAILS(call, error) ({ errno = 0; long v_ = (long)(call); \
    if (v_ != -1 || errno != (error)) FAIL(#call, "gave %ld, not %s", v_, #error); })
#define WRITES(fd, text) EQ(write(fd, text, strlen(text)), strlen(text))
/* One read gives exactly this. */
#define READS(fd, text) SAME(read_text(fd), text)
#define HOLDS(path, text) SAME(file_text(path), text)

/* Declares `pid`, and runs the next statement in a child, which then exits with 0. */
#define CHILD(pid) pid_t pid = start_child(); for (; pid == 0; _exit(0))
#define EXITS(pid, code) EQ(wait_status(pid, 0), (code) << 8)
#define DIES(pid, signal) EQ(wait_status(pid, 0) & ~0x80, signal)
pid_t start_child(void);
int wait_status(pid_t, int options);

#define PAGE 4096L
#define MIB (1L << 20)
#define MS 1000000L
#define RW (PROT_READ | PROT_WRITE)
#define NOBODY 65534
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define TIMES(i, count) for (long i = 0; i < (count); i++)
#define MILLISECONDS(n) (&(struct timespec){(n) / 1000, (n) % 1000 * MS})

/* Each program defines these: its cases' time limit, and whether all of it needs rel4-linux. */
extern const unsigned seconds_per_case;
extern const bool needs_server;

extern char **arguments;
/* This program's absolute path, and qemu-user's if that runs it. */
extern const char *self, *emulator;
/* Returns only if exec fails. */
void exec_role(const char *role, char *const argv[]);

struct pipe { int r, w; };
struct pipe new_pipe(int flags);
/* Writes one byte, and waits for one. */
void post(struct pipe);
void await(struct pipe);

/* The texts last until the next call of either. */
const char *read_text(int fd);
const char *file_text(const char *path);
/* Returns the file open for reading and writing, at its start. */
int new_file(const char *path, const char *text);
struct stat stat_of(int fd);
struct stat lstat_of(const char *path);
void remove_tree(const char *path);
/* What poll reports now, when asked for POLLIN, POLLOUT and POLLRDHUP. */
int events_of(int fd);
void wait_for(int fd, int events);
/* Copies `length` bytes of a pattern from a child, which writes to `to`. Closes `to`. */
void transfer(int to, int from, long length);

/* Anonymous if `fd` is -1. */
char *map(long length, int protection, int flags, int fd);
/* The signal that an access raises, or 0. `last_info` has the rest. */
int read_fault(const void *);
int write_fault(void *);

extern volatile int caught[65];
extern siginfo_t last_info;
void handle(int signal, void (*)(int, siginfo_t *, void *), int flags);
/* Handles a signal by counting it in `caught` and keeping `last_info`. */
void record(int signal, int flags);
sigset_t *only(int signal);
void block(int signal);
void unblock(int signal);
bool is_blocked(int signal);
bool is_pending(int signal);
/* Sends SIGALRM every 10 ms, so that a call is interrupted however late it begins. */
void start_ticks(void);

pthread_t start_thread(void *(*)(void *), void *);
void *join(pthread_t);
/* In nanoseconds. */
long clock_now(clockid_t);
#define TAKES_AT_LEAST(ms, check) ({ long t_ = clock_now(CLOCK_MONOTONIC); check; \
    CHECK(clock_now(CLOCK_MONOTONIC) - t_ >= (ms) * MS); })
void become_nobody(void);
