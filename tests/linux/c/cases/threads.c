/* Threads and futexes. */
#include "../check.h"
#include <sched.h>

enum { WAIT, WAKE, REQUEUE = 3, CMP_REQUEUE, WAKE_OP, WAIT_BITSET = 9, WAKE_BITSET, PRIVATE = 128, REALTIME = 256 };

static long futex(int *word, int operation, int value, const void *time, int *other, int third) {
    return syscall(SYS_futex, word, operation, value, time, other, third);
}

static int word, other_word;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local long own = 7;
static long total;
static _Atomic long flag;

static void *add(void *index) {
    EQ(own, 7);
    own = (long)index;
    CHECK(syscall(SYS_gettid) != getpid());
    TIMES(i, 2000) {
        pthread_mutex_lock(&mutex);
        total++;
        if (i % 200 == 0) sched_yield();
        pthread_mutex_unlock(&mutex);
    }
    return (void *)own;
}

CASE(mutex_and_thread_local_storage) {
    pthread_t threads[8];
    TIMES(i, 8) threads[i] = start_thread(add, (void *)i);
    TIMES(i, 8) EQ(join(threads[i]), i);
    CHECK(total == 16000 && own == 7);
}

static void *take_turns(void *index) {
    pthread_mutex_lock(&mutex);
    TIMES(i, 100) {
        while (total % 3 != (long)index) pthread_cond_wait(&changed, &mutex);
        total++;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

CASE(condition_variable) {
    pthread_t threads[3];
    TIMES(i, 3) threads[i] = start_thread(take_turns, (void *)i);
    TIMES(i, 3) join(threads[i]);
    EQ(total, 300);
}

static void *answer(void *unused) {
    while (flag != 1) {}
    flag = 2;
    return unused;
}

CASE(spinning_threads_are_preempted) {
    pthread_t thread = start_thread(answer, NULL);
    flag = 1;
    while (flag != 2) {}
    EQ(join(thread), NULL);
}

static void *change_process(void *unused) {
    OK(mkdir("d", 0777)), OK(chdir("d"));
    umask(0);
    record(SIGUSR1, 0);
    return (void)unused, (void *)(long)new_file("f", "shared");
}

CASE(what_threads_share) {
    READS((long)join(start_thread(change_process, NULL)), "shared");
    HOLDS("../d/f", "shared");
    EQ(umask(0), 0);
    raise(SIGUSR1);
    EQ(caught[SIGUSR1], 1);
}

CASE(futex_errors_and_time_outs) {
    FAILS(futex(&word, WAIT | PRIVATE, 1, NULL, NULL, 0), EAGAIN);
    FAILS(futex((int *)((char *)&word + 1), WAIT, 0, NULL, NULL, 0), EINVAL);
    FAILS(futex(&word, WAIT, 0, &(struct timespec){0, 1000 * MS}, NULL, 0), EINVAL);
    FAILS(futex(&word, WAIT_BITSET, 0, NULL, NULL, 0), EINVAL);
    FAILS(futex(&word, CMP_REQUEUE, 1, NULL, &other_word, 1), EAGAIN);
    EQ(futex(&word, WAKE, 1, NULL, NULL, 0), 0);
    TAKES_AT_LEAST(10, FAILS(futex(&word, WAIT, 0, MILLISECONDS(10), NULL, 0), ETIMEDOUT));
    TIMES(real, 2) {
        clockid_t clock = real ? CLOCK_REALTIME : CLOCK_MONOTONIC;
        long end = clock_now(clock) / MS + 10;
        FAILS(futex(&word, WAIT_BITSET | real * REALTIME, 0, MILLISECONDS(end), NULL, -1), ETIMEDOUT);
        CHECK(clock_now(clock) >= end * MS);
    }
    record(SIGALRM, 0);
    start_ticks();
    FAILS(futex(&word, WAIT, 0, NULL, NULL, 0), EINTR);
}

static void *wait_with_bits(void *bits) { return (void *)futex(&word, WAIT_BITSET | PRIVATE, 0, NULL, NULL, (long)bits); }

/* Moving the waiters is the one way to know that they wait. */
static void move_waiters(int count) {
    while ((count -= OK(futex(&word, CMP_REQUEUE | PRIVATE, 0, (void *)INT_MAX, &other_word, 0)))) sched_yield();
}

CASE(futex_requeue_and_bitset) {
    pthread_t threads[5];
    TIMES(i, 5) threads[i] = start_thread(wait_with_bits, (void *)(1L << i));
    move_waiters(5);
    EQ(futex(&word, WAKE | PRIVATE, INT_MAX, NULL, NULL, 0), 0);
    EQ(futex(&other_word, WAKE_BITSET | PRIVATE, INT_MAX, NULL, NULL, 32), 0);
    EQ(futex(&other_word, WAKE_BITSET | PRIVATE, INT_MAX, NULL, NULL, 4), 1);
    EQ(join(threads[2]), 0);
    EQ(futex(&other_word, REQUEUE | PRIVATE, 1, (void *)2, &word, 0), 3);
    EQ(futex(&other_word, WAKE | PRIVATE, INT_MAX, NULL, NULL, 0), 1);
    TIMES(i, 2) EQ(futex(&word, WAKE | PRIVATE, 1, NULL, NULL, 0), 1);
    TIMES(i, 5) if (i != 2) EQ(join(threads[i]), 0);
}

CASE(futex_wake_op) {
    pthread_t thread = start_thread(wait_with_bits, (void *)1);
    move_waiters(1);
    int add_5_and_wake_if_it_was_0 = 1 << 28 | 5 << 12;
    EQ(futex(&word, WAKE_OP | PRIVATE, 1, (void *)1, &other_word, add_5_and_wake_if_it_was_0), 1);
    EQ(other_word, 5);
    EQ(join(thread), 0);
}

CASE(futex_between_processes) {
    int fd = new_file("f", ""), *anonymous = (int *)map(PAGE, RW, MAP_SHARED, -1);
    OK(ftruncate(fd, PAGE));
    int *in_file = (int *)map(PAGE, RW, MAP_SHARED, fd);
    CHILD(child) {
        OK(futex(anonymous, WAIT, 0, NULL, NULL, 0));
        OK(futex((int *)map(PAGE, RW, MAP_SHARED, fd), WAIT, 0, NULL, NULL, 0));
        FAILS(futex(&word, WAIT, 0, MILLISECONDS(30), NULL, 0), ETIMEDOUT);
    }
    while (!OK(futex(anonymous, WAKE, 1, NULL, NULL, 0))) sched_yield();
    while (!OK(futex(in_file, WAKE, 1, NULL, NULL, 0))) sched_yield();
    int status;
    while (!OK(waitpid(child, &status, WNOHANG))) EQ(futex(&word, WAKE, 1, NULL, NULL, 0), 0), sched_yield();
    EQ(status, 0);
}

/* qemu-user has no robust lists. */
SERVER_CASE(robust_mutex_of_a_killed_process) {
    pthread_mutex_t *shared = (void *)map(PAGE, RW, MAP_SHARED, -1);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    EQ(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST), 0);
    EQ(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED), 0);
    EQ(pthread_mutex_init(shared, &attributes), 0);
    struct pipe locked = new_pipe(0);
    CHILD(child) {
        EQ(pthread_mutex_lock(shared), 0);
        post(locked);
        nanosleep(MILLISECONDS(20), NULL);
        raise(SIGKILL);
    }
    await(locked);
    EQ(pthread_mutex_lock(shared), EOWNERDEAD);
    DIES(child, SIGKILL);
}

static void *die_as_owner(void *unused) {
    static struct { void *next; int word; } lock;
    static struct { void *first; long offset; void *pending; } head = {&lock, sizeof(void *), NULL};
    lock.next = &head;
    lock.word = syscall(SYS_gettid);
    FAILS(syscall(SYS_set_robust_list, &head, 1), EINVAL);
    OK(syscall(SYS_set_robust_list, &head, sizeof head));
    size_t length;
    OK(syscall(SYS_get_robust_list, 0, &unused, &length));
    CHECK(unused == &head && length == sizeof head);
    return &lock.word;
}

SERVER_CASE(robust_list_of_a_thread) {
    volatile int *lock = join(start_thread(die_as_owner, NULL));
    while (*lock != 1 << 30) sched_yield();
}

static void *read_forever(void *unused) { return await(new_pipe(0)), unused; }
static void *exit_all(void *unused) { return syscall(SYS_exit_group, 6), unused; }

CASE(exit_group_from_a_thread) {
    CHILD(child) {
        start_thread(read_forever, NULL);
        start_thread(answer, NULL);
        start_thread(wait_with_bits, (void *)1);
        start_thread(exit_all, NULL);
        pause();
    }
    EXITS(child, 6);
}

static void *outlive_leader(void *unused) {
    for (int value; (value = *(volatile int *)&word);) futex(&word, WAIT, value, NULL, NULL, 0);
    new_file("f", "still running");
    return exit_all(unused);
}

CASE(the_leader_exits_first) {
    CHILD(child) {
        word = 1;
        start_thread(outlive_leader, NULL);
        EQ(syscall(SYS_set_tid_address, &word), getpid());
        syscall(SYS_exit, 0);
    }
    EXITS(child, 6);
    HOLDS("f", "still running");
}

static void *fork_here(void *unused) {
    CHILD(child) {
        EQ(syscall(SYS_gettid), getpid());
        syscall(SYS_exit, 8);
    }
    return (void)unused, (void *)(long)child;
}

CASE(fork_from_a_thread) {
    pid_t child = (long)join(start_thread(fork_here, NULL));
    EXITS(child, 8);
}

static void *count_up(void *unused) {
    while (!flag) ++*(volatile long *)&total;
    return unused;
}

CASE(fork_stops_other_threads_writing_to_the_copy) {
    pthread_t thread = start_thread(count_up, NULL);
    TIMES(i, 5) {
        CHILD(child) {
            long before = *(volatile long *)&total;
            nanosleep(MILLISECONDS(2), NULL);
            EQ(*(volatile long *)&total, before);
        }
        EXITS(child, 0);
    }
    flag = 1;
    join(thread);
}

static void *write_until_fault(void *page) {
    for (;;) flag = ++*(volatile long *)page;
    return NULL;
}

CASE(mprotect_reaches_a_running_thread) {
    CHILD(child) {
        char *page = map(PAGE, RW, MAP_PRIVATE, -1);
        pthread_t thread = start_thread(write_until_fault, page);
        while (!flag) sched_yield();
        OK(mprotect(page, PAGE, PROT_READ));
        join(thread);
    }
    DIES(child, SIGSEGV);
}
