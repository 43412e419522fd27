// Usage: syscalls [ROW...]
// Prints the nanoseconds of one operation of each row, which under icount are instructions.
// The first line is `calibration`, whose operation is 100,000 instructions. Without arguments, all rows follow.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

enum { SAMPLES = 5, PAGE = 4096, PAGES = 256, CHILD_STATUS = 7 };

static const char FILE_PATH[] = "/dev/shm/file";
// With this argument the program exits at once, which makes it the trivial program of `exec`.
static char EXIT_AT_ONCE[] = "--exit";

static char *own_path;
static pid_t own_id, parent_id, peer;
static int file, to_peer, from_peer;
static _Alignas(PAGE) char written[PAGE], read_back[PAGE];
static volatile sig_atomic_t signals;

// Whose turn it is, in memory that both processes share.
enum { OURS, PEERS, FINISHED };
static atomic_uint *turn;

static _Noreturn void fail(const char *condition, int line) {
    fprintf(stderr, "syscalls.c:%d: expected %s (errno is %d)\n", line, condition, errno);
    if (peer > 0) kill(peer, SIGKILL);
    _exit(1);
}

static void reap(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == CHILD_STATUS);
}

static void calibration(void) {
    long left = 50000;
    __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(left));
}

static void get_parent(void) { REQUIRE(getppid() == parent_id); }

// The peer answers each byte with the next. Each pair is a reading end and a writing end.
static void start_answering(const int requests[2], const int replies[2]) {
    REQUIRE((peer = fork()) >= 0);
    if (peer == 0) {
        REQUIRE(close(requests[1]) == 0);
        unsigned char byte;
        ssize_t count;
        while ((count = read(requests[0], &byte, 1)) == 1) {
            byte++;
            REQUIRE(write(replies[1], &byte, 1) == 1);
        }
        REQUIRE(count == 0);
        _exit(CHILD_STATUS);
    }
    REQUIRE(close(requests[0]) == 0);
    REQUIRE(replies[1] == requests[0] || close(replies[1]) == 0);
    to_peer = requests[1];
    from_peer = replies[0];
}

static void start_pipes(void) {
    int requests[2], replies[2];
    REQUIRE(pipe(requests) == 0 && pipe(replies) == 0);
    start_answering(requests, replies);
}

static void start_sockets(void) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    start_answering(ends, (int[]){ends[1], ends[0]});
}

static void exchange_byte(void) {
    static unsigned char request;
    unsigned char reply;
    REQUIRE(write(to_peer, &request, 1) == 1);
    REQUIRE(read(from_peer, &reply, 1) == 1 && reply == ++request);
}

static void stop_answering(void) {
    REQUIRE(close(to_peer) == 0);
    REQUIRE(from_peer == to_peer || close(from_peer) == 0);
    reap(peer);
}

static void give_turn(unsigned next) {
    *turn = next;
    REQUIRE(syscall(SYS_futex, turn, FUTEX_WAKE, 1, NULL, NULL, 0) >= 0);
}

// Returns the turn that follows `current`.
static unsigned wait_out(unsigned current) {
    unsigned seen;
    while ((seen = *turn) == current)
        REQUIRE(syscall(SYS_futex, turn, FUTEX_WAIT, current, NULL, NULL, 0) == 0 || errno == EAGAIN);
    return seen;
}

static void start_futex(void) {
    turn = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(turn != MAP_FAILED);
    REQUIRE((peer = fork()) >= 0);
    if (peer == 0) {
        while (wait_out(OURS) == PEERS) give_turn(OURS);
        _exit(CHILD_STATUS);
    }
}

static void exchange_turn(void) {
    give_turn(PEERS);
    REQUIRE(wait_out(PEERS) == OURS);
}

static void stop_futex(void) {
    give_turn(FINISHED);
    reap(peer);
    REQUIRE(munmap(turn, PAGE) == 0);
}

static void map_pages(void) {
    char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    // The write comes first, so that each page faults once.
    for (volatile char *page = memory; page < memory + PAGES * PAGE; page += PAGE) {
        page[0] = 1;
        REQUIRE(page[1] == 0);
    }
    REQUIRE(munmap(memory, PAGES * PAGE) == 0);
}

static void write_page(void) {
    written[PAGE - 1]++;
    REQUIRE(pwrite(file, written, PAGE, 0) == PAGE);
}

static void read_page(void) {
    read_back[PAGE - 1] = ~written[PAGE - 1];
    REQUIRE(pread(file, read_back, PAGE, 0) == PAGE && read_back[PAGE - 1] == written[PAGE - 1]);
}

static void create_file(void) {
    REQUIRE((file = open(FILE_PATH, O_RDWR | O_CREAT | O_TRUNC, 0600)) >= 0);
    for (int index = 0; index < PAGE; index++) written[index] = index % 251;
    write_page();
}

static void remove_file(void) {
    read_page();
    REQUIRE(memcmp(read_back, written, PAGE) == 0);
    REQUIRE(close(file) == 0 && unlink(FILE_PATH) == 0);
}

static void open_and_close(void) {
    int opened = open(FILE_PATH, O_RDONLY);
    REQUIRE(opened >= 0);
    REQUIRE(close(opened) == 0);
}

static void get_status(void) {
    struct stat status;
    REQUIRE(stat(FILE_PATH, &status) == 0 && status.st_size == PAGE);
}

static void count_signal(int number) { signals += number == SIGUSR1; }

static void handle_signals(void) {
    REQUIRE(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL) == 0);
}

static void deliver_signal(void) {
    signals = 0;
    REQUIRE(kill(own_id, SIGUSR1) == 0 && signals == 1);
}

static void fork_and_wait(void) {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) _exit(CHILD_STATUS);
    reap(child);
}

static void exec_and_wait(void) {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) REQUIRE(execve(own_path, (char *[]){own_path, EXIT_AT_ONCE, NULL}, (char *[]){NULL}) == 0);
    reap(child);
}

struct row {
    const char *name;
    void (*step)(void);
    // The steps of a sample, and the operations of a step.
    int steps, operations;
    void (*start)(void), (*stop)(void);
};

static const struct row CALIBRATION = {"calibration", calibration, 100, 1, NULL, NULL};
static const struct row ROWS[] = {
    {"getppid", get_parent, 10000, 1, NULL, NULL},
    {"pipe", exchange_byte, 500, 1, start_pipes, stop_answering},
    {"unix-socket", exchange_byte, 500, 1, start_sockets, stop_answering},
    {"futex", exchange_turn, 500, 1, start_futex, stop_futex},
    {"mmap", map_pages, 8, PAGES, NULL, NULL},
    {"open", open_and_close, 1000, 1, create_file, remove_file},
    {"stat", get_status, 1000, 1, create_file, remove_file},
    {"pread", read_page, 1000, 1, create_file, remove_file},
    {"pwrite", write_page, 1000, 1, create_file, remove_file},
    {"signal", deliver_signal, 1000, 1, handle_signals, NULL},
    {"fork", fork_and_wait, 40, 1, NULL, NULL},
    {"exec", exec_and_wait, 20, 1, NULL, NULL},
};

static long nanoseconds(void) {
    struct timespec now;
    REQUIRE(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long sample(const struct row *row) {
    long start = nanoseconds();
    for (int left = row->steps; left > 0; left--) row->step();
    return nanoseconds() - start;
}

static int compare(const void *left, const void *right) {
    long a = *(const long *)left, b = *(const long *)right;
    return (a > b) - (a < b);
}

static void measure(const struct row *row) {
    long samples[SAMPLES];
    if (row->start) row->start();
    // The warm-up.
    sample(row);
    for (int index = 0; index < SAMPLES; index++) samples[index] = sample(row);
    if (row->stop) row->stop();
    peer = 0;
    qsort(samples, SAMPLES, sizeof *samples, compare);
    printf("%s %.1f\n", row->name, (double)samples[SAMPLES / 2] / row->steps / row->operations);
    REQUIRE(fflush(stdout) == 0);
}

static const struct row *find(const char *name) {
    for (size_t index = 0; index < LENGTH(ROWS); index++)
        if (strcmp(ROWS[index].name, name) == 0) return &ROWS[index];
    fprintf(stderr, "there is no row `%s`: expected one of", name);
    for (size_t index = 0; index < LENGTH(ROWS); index++) fprintf(stderr, " %s", ROWS[index].name);
    fputc('\n', stderr);
    exit(2);
}

int main(int count, char **arguments) {
    if (count == 2 && strcmp(arguments[1], EXIT_AT_ONCE) == 0) _exit(CHILD_STATUS);
    for (int index = 1; index < count; index++) find(arguments[index]);
    own_path = arguments[0];
    own_id = getpid();
    parent_id = getppid();
    measure(&CALIBRATION);
    for (int index = 1; index < count; index++) measure(find(arguments[index]));
    for (size_t index = 0; count == 1 && index < LENGTH(ROWS); index++) measure(&ROWS[index]);
    return 0;
}
