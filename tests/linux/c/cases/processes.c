/* fork, wait, process groups, sessions and job control. */
#include "../check.h"
#include <sched.h>

CASE(fork_and_exit_status) {
    pid_t parent = getpid();
    CHILD(child) {
        EQ(getppid(), parent);
        CHECK(getpid() != parent);
        EQ(syscall(SYS_gettid), getpid());
        _exit(0x142);
    }
    EXITS(child, 0x42);
    FAILS(waitpid(child, NULL, 0), ECHILD);
    FAILS(waitpid(-1, NULL, WNOHANG), ECHILD);
    FAILS(waitpid(-1, NULL, 0x100), EINVAL);
    FAILS(kill(child, 0), ESRCH);
}

CASE(copy_on_write) {
    static volatile int data = 1;
    volatile int stack = 1;
    char *pages = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    memset(pages, 'a', 8 * PAGE);
    struct pipe changed = new_pipe(0);
    CHILD(child) {
        await(changed);
        CHECK(data == 1 && stack == 1 && pages[0] == 'a' && pages[9 * PAGE] == 0);
        memset(pages, 'c', 16 * PAGE);
        CHILD(grandchild) TIMES(i, 16) EQ(pages[i * PAGE]++, 'c');
        EXITS(grandchild, 0);
        TIMES(i, 16) EQ(pages[i * PAGE], 'c');
        data = stack = 3;
    }
    data = stack = pages[0] = pages[9 * PAGE] = 2;
    post(changed);
    EXITS(child, 0);
    CHECK(data == 2 && stack == 2 && pages[0] == 2 && pages[PAGE] == 'a' && pages[10 * PAGE] == 0);
}

CASE(a_syscall_copies_on_write) {
    char *page = strcpy(map(PAGE, RW, MAP_PRIVATE, -1), "old");
    int fd = new_file("f", "new");
    CHILD(child) {
        EQ(read(fd, page, 3), 3);
        SAME(page, "new");
    }
    EXITS(child, 0);
    SAME(page, "old");
    EQ(lseek(fd, 0, SEEK_CUR), 3);
}

CASE(what_a_child_inherits) {
    record(SIGUSR1, 0);
    block(SIGUSR1);
    raise(SIGUSR1);
    alarm(100);
    umask(027);
    int fd = new_file("f", "");
    pid_t child = OK(fork());
    if (child == 0) {
        CHECK(is_blocked(SIGUSR1) && !is_pending(SIGUSR1));
        EQ(alarm(0), 0);
        EQ(umask(0), 027);
        unblock(SIGUSR1);
        raise(SIGUSR1);
        EQ(caught[SIGUSR1], 1);
        OK(close(fd)), OK(chdir(".."));
        _exit(0);
    }
    EXITS(child, 0);
    EQ(umask(0), 027);
    WRITES(fd, "open");
    HOLDS("f", "open");
}

CASE(many_children) {
    struct pipe go = new_pipe(0);
    TIMES(i, 24) { CHILD(child) await(go), _exit(i); }
    EQ(waitpid(-1, NULL, WNOHANG), 0);
    TIMES(i, 24) post(go);
    int seen = 0, status;
    TIMES(i, 24) OK(wait(&status)), seen |= 1 << WEXITSTATUS(status);
    EQ(seen, (1 << 24) - 1);
}

CASE(vfork_status) {
    pid_t child = vfork();
    if (child == 0) _exit(7);
    EXITS(OK(child), 7);
}

static int store_late(void *word) {
    nanosleep(MILLISECONDS(20), NULL);
    *(int *)word = 5;
    return 3;
}

/* qemu-user turns vfork into fork. */
SERVER_CASE(vfork_shares_memory_and_suspends_the_parent) {
    static int word;
    char *stack = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    pid_t child = OK(clone(store_late, stack + 16 * PAGE, CLONE_VM | CLONE_VFORK | SIGCHLD, &word));
    EQ(word, 5);
    EXITS(child, 3);
}

CASE(clone_rejects_bad_flags) {
    FAILS(syscall(SYS_clone, CLONE_THREAD | SIGCHLD, 0, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_SIGHAND | SIGCHLD, 0, 0, 0, 0), EINVAL);
}

CASE(waitid_and_zombies) {
    struct pipe go = new_pipe(0);
    CHILD(child) await(go), _exit(9);
    siginfo_t info = {.si_pid = 1};
    OK(waitid(P_PID, child, &info, WEXITED | WNOHANG));
    FAILS(waitid(P_PID, child, &info, 0), EINVAL);
    post(go);
    OK(waitid(P_ALL, 0, &info, WEXITED | WNOWAIT));
    CHECK(info.si_signo == SIGCHLD && info.si_code == CLD_EXITED && info.si_pid == child && info.si_status == 9);
    EQ(info.si_uid, getuid());
    OK(kill(child, SIGKILL));
    struct rusage usage = {.ru_utime.tv_usec = -1};
    int status;
    EQ(wait4(child, &status, 0, &usage), child);
    CHECK(status == 9 << 8 && usage.ru_utime.tv_usec >= 0);
    CHILD(killed) pause();
    OK(kill(killed, SIGTERM));
    OK(waitid(P_PGID, getpgrp(), &info, WEXITED));
    CHECK(info.si_code == CLD_KILLED && info.si_pid == killed && info.si_status == SIGTERM);
}

CASE(ignored_sigchld_leaves_no_zombie) {
    signal(SIGCHLD, SIG_IGN);
    CHILD(child) {}
    FAILS(wait(NULL), ECHILD);
}

CASE(an_orphan_gets_another_parent) {
    struct pipe go = new_pipe(0), done = new_pipe(0);
    CHILD(child) {
        pid_t parent = getpid();
        CHILD(orphan) {
            await(go);
            CHECK(getppid() != parent);
            post(done);
        }
    }
    EXITS(child, 0);
    OK(close(done.w));
    post(go);
    await(done);
    FAILS(wait(NULL), ECHILD);
}

CASE(process_groups) {
    CHILD(leader) pause();
    CHILD(member) pause();
    CHILD(other) pause();
    EQ(getpgid(leader), getpid());
    FAILS(setpgid(member, leader), EPERM);
    OK(setpgid(leader, 0));
    OK(setpgid(member, leader));
    EQ(getpgid(member), leader);
    FAILS(setpgid(0, -1), EINVAL);
    CHILD(stranger) FAILS(setpgid(getppid(), 0), ESRCH);
    EXITS(stranger, 0);
    OK(kill(-leader, SIGTERM));
    int status;
    TIMES(i, 2) CHECK(OK(waitpid(-leader, &status, 0)) != other && status == SIGTERM);
    FAILS(waitpid(-leader, NULL, 0), ECHILD);
    FAILS(kill(-leader, 0), ESRCH);
    record(SIGUSR1, 0);
    OK(kill(0, SIGUSR1));
    EQ(caught[SIGUSR1], 1);
    EQ(waitpid(0, &status, 0), other);
    EQ(status, SIGUSR1);
}

CASE(sessions) {
    FAILS(setsid(), EPERM);
    struct pipe ready = new_pipe(0);
    CHILD(child) {
        EQ(setsid(), getpid());
        CHECK(getsid(0) == getpid() && getpgrp() == getpid());
        FAILS(setpgid(0, getppid()), EPERM);
        FAILS(open("/dev/tty", O_RDWR), ENXIO);
        post(ready);
        pause();
    }
    OK(close(ready.w));
    await(ready);
    EQ(getsid(child), child);
    FAILS(setpgid(child, getpid()), EPERM);
    OK(kill(child, SIGKILL));
    DIES(child, SIGKILL);
}

CASE(stop_and_continue) {
    struct pipe go = new_pipe(0);
    CHILD(child) await(go), _exit(4);
    int signals[] = {SIGSTOP, SIGTSTP, SIGTTIN};
    TIMES(i, COUNT(signals)) {
        OK(kill(child, signals[i]));
        EQ(wait_status(child, WUNTRACED), signals[i] << 8 | 0x7f);
        EQ(waitpid(child, NULL, WUNTRACED | WNOHANG), 0);
        OK(kill(child, SIGCONT));
        EQ(wait_status(child, WCONTINUED), 0xffff);
    }
    post(go);
    EXITS(child, 4);
}

CASE(a_stopped_process_does_not_run_but_can_be_killed) {
    volatile long *counter = (long *)map(PAGE, RW, MAP_SHARED, -1);
    CHILD(child) for (;;) ++*counter;
    while (!*counter) sched_yield();
    OK(kill(child, SIGSTOP));
    CHECK(WIFSTOPPED(wait_status(child, WUNTRACED)));
    long stopped_at = *counter;
    nanosleep(MILLISECONDS(20), NULL);
    EQ(*counter, stopped_at);
    OK(kill(child, SIGCONT));
    while (*counter == stopped_at) sched_yield();
    OK(kill(child, SIGSTOP));
    CHECK(WIFSTOPPED(wait_status(child, WUNTRACED)));
    OK(kill(child, SIGKILL));
    DIES(child, SIGKILL);
}
