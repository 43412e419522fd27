/* poll, select, epoll, eventfd and signalfd. */
#include "../check.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/signalfd.h>

static int control(int epoll, int operation, int fd, uint32_t events) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.u64 = 1L << 40 | fd}});
}

static int watching(int fd, uint32_t events) {
    int epoll = OK(epoll_create1(0));
    OK(control(epoll, EPOLL_CTL_ADD, fd, events));
    return epoll;
}

/* The events of `fd`, which must be the only one that has any. */
static int reported(int epoll, int fd, int patience) {
    struct epoll_event events[2];
    int count = OK(epoll_wait(epoll, events, 2, patience));
    CHECK(count == 0 || (count == 1 && events[0].data.u64 == (1UL << 40 | fd)));
    return count ? events[0].events : 0;
}

CASE(poll_several) {
    struct pipe pipe = new_pipe(0);
    struct pollfd fds[] = {{pipe.r, POLLIN, -1}, {-1, POLLIN, -1}, {pipe.w, POLLIN | POLLOUT, 0}, {99, 0, 0}, {new_file("f", ""), POLLIN, 0}};
    EQ(poll(fds, 5, -1), 3);
    int expected[] = {0, 0, POLLOUT, POLLNVAL, POLLIN};
    TIMES(i, 5) EQ(fds[i].revents, expected[i]);
    TAKES_AT_LEAST(10, EQ(poll(fds, 2, 10), 0));
    FAILS(ppoll(fds, 1, &(struct timespec){0, -1}, NULL), EINVAL);
    CHILD(child) post(pipe);
    EQ(poll(fds, 2, -1), 1);
    EQ(fds[0].revents, POLLIN);
}

CASE(select_several) {
    struct pipe pipe = new_pipe(0);
    fd_set in = {0}, out = {0};
    EQ(dup2(pipe.w, 70), 70);
    FD_SET(pipe.r, &in);
    FD_SET(70, &out);
    EQ(select(71, &in, &out, NULL, NULL), 1);
    CHECK(!FD_ISSET(pipe.r, &in) && FD_ISSET(70, &out));
    FD_SET(pipe.r, &in);
    struct timespec left = {0, 10 * MS};
    TAKES_AT_LEAST(10, EQ(syscall(SYS_pselect6, 70, &in, &out, NULL, &left, NULL), 0));
    CHECK(!FD_ISSET(pipe.r, &in) && left.tv_nsec == 0);
    CHILD(child) post(pipe);
    FD_SET(pipe.r, &in);
    EQ(select(71, &in, NULL, NULL, NULL), 1);
    FD_SET(60, &in);
    FAILS(select(71, &in, NULL, NULL, NULL), EBADF);
    FAILS(select(-1, NULL, NULL, NULL, NULL), EINVAL);
}

CASE(the_mask_holds_only_during_the_call) {
    record(SIGUSR1, 0);
    block(SIGUSR1);
    int epoll = OK(epoll_create1(0));
    raise(SIGUSR1);
    FAILS(ppoll(NULL, 0, NULL, only(0)), EINTR);
    raise(SIGUSR1);
    FAILS(pselect(0, NULL, NULL, NULL, NULL, only(0)), EINTR);
    raise(SIGUSR1);
    FAILS(epoll_pwait(epoll, &(struct epoll_event){0}, 1, -1, only(0)), EINTR);
    EQ(ppoll(NULL, 0, MILLISECONDS(1), only(0)), 0);
    CHECK(caught[SIGUSR1] == 3 && is_blocked(SIGUSR1));
}

CASE(epoll_errors) {
    struct pipe pipe = new_pipe(0);
    int epoll = watching(pipe.r, EPOLLIN);
    FAILS(epoll_create1(1), EINVAL);
    FAILS(control(epoll, EPOLL_CTL_ADD, pipe.r, EPOLLIN), EEXIST);
    FAILS(control(epoll, EPOLL_CTL_MOD, pipe.w, EPOLLIN), ENOENT);
    FAILS(control(epoll, EPOLL_CTL_DEL, pipe.w, 0), ENOENT);
    FAILS(control(epoll, EPOLL_CTL_ADD, 99, EPOLLIN), EBADF);
    FAILS(control(epoll, EPOLL_CTL_ADD, epoll, EPOLLIN), EINVAL);
    FAILS(control(epoll, EPOLL_CTL_ADD, new_file("f", ""), EPOLLIN), EPERM);
    FAILS(control(pipe.r, EPOLL_CTL_ADD, pipe.w, EPOLLIN), EINVAL);
    FAILS(syscall(SYS_epoll_pwait, epoll, &(struct epoll_event){0}, 0, 0, NULL, 8), EINVAL);
}

CASE(epoll_level) {
    struct pipe pipe = new_pipe(0);
    int epoll = watching(pipe.r, EPOLLIN);
    TAKES_AT_LEAST(10, EQ(reported(epoll, pipe.r, 10), 0));
    CHILD(child) post(pipe);
    TIMES(i, 2) EQ(reported(epoll, pipe.r, -1), EPOLLIN);
    EXITS(child, 0);
    await(pipe);
    EQ(reported(epoll, pipe.r, 0), 0);
    OK(control(epoll, EPOLL_CTL_MOD, pipe.r, 0)), OK(close(pipe.w));
    EQ(reported(epoll, pipe.r, 0), EPOLLHUP);
    OK(epoll_ctl(epoll, EPOLL_CTL_DEL, pipe.r, NULL));
    EQ(reported(epoll, pipe.r, 0), 0);
}

CASE(epoll_edge_and_one_shot) {
    struct pipe pipe = new_pipe(0);
    post(pipe);
    int edge = watching(pipe.r, EPOLLIN | EPOLLET), once = watching(pipe.r, EPOLLIN | EPOLLONESHOT);
    TIMES(i, 2) {
        EQ(reported(edge, pipe.r, 0), EPOLLIN);
        EQ(reported(edge, pipe.r, 0), 0);
        EQ(reported(once, pipe.r, 0), i ? 0 : EPOLLIN);
        post(pipe);
    }
    READS(pipe.r, "...");
    EQ(reported(edge, pipe.r, 0), 0);
    post(pipe);
    OK(control(once, EPOLL_CTL_MOD, pipe.r, EPOLLIN | EPOLLONESHOT));
    EQ(reported(once, pipe.r, 0), EPOLLIN);
}

CASE(epoll_nested) {
    struct pipe pipe = new_pipe(0);
    int inner = watching(pipe.r, EPOLLIN), outer = watching(inner, EPOLLIN);
    FAILS(control(inner, EPOLL_CTL_ADD, outer, EPOLLIN), ELOOP);
    EQ(events_of(outer), 0);
    CHILD(child) post(pipe);
    EQ(reported(outer, inner, -1), EPOLLIN);
    EQ(events_of(outer), POLLIN);
    await(pipe);
    EQ(reported(outer, inner, 0), 0);
}

CASE(epoll_watches_the_open_file) {
    struct pipe pipe = new_pipe(0);
    int epoll = watching(pipe.r, EPOLLIN), copy = OK(dup(pipe.r));
    post(pipe);
    OK(close(pipe.r));
    EQ(reported(epoll, pipe.r, 0), EPOLLIN);
    OK(close(copy));
    EQ(reported(epoll, pipe.r, 0), 0);
    CHECK(events_of(pipe.w) & POLLERR);
}

CASE(epoll_takes_turns) {
    int epoll = OK(epoll_create1(0));
    TIMES(i, 6) OK(control(epoll, EPOLL_CTL_ADD, OK(dup2(OK(eventfd(1, 0)), 40 + i)), EPOLLIN));
    struct epoll_event events[6];
    TIMES(i, 3) EQ(epoll_wait(epoll, events + 2 * i, 2, 0), 2);
    int seen = 0;
    TIMES(i, 6) seen |= 1 << (events[i].data.fd - 40);
    EQ(seen, 63);
}

CASE(event_counters) {
    int fd = OK(eventfd(2, EFD_NONBLOCK)), semaphore = OK(eventfd(0, EFD_SEMAPHORE));
    eventfd_t value;
    OK(eventfd_write(fd, 3));
    FAILS(read(fd, &value, 4), EINVAL);
    CHECK(eventfd_read(fd, &value) == 0 && value == 5 && events_of(fd) == POLLOUT);
    FAILS(eventfd_read(fd, &value), EAGAIN);
    FAILS(eventfd_write(fd, -1), EINVAL);
    OK(eventfd_write(fd, -2));
    FAILS(eventfd_write(fd, 1), EAGAIN);
    EQ(events_of(fd), POLLIN);
    CHILD(child) OK(eventfd_write(semaphore, 2));
    TIMES(i, 2) CHECK(eventfd_read(semaphore, &value) == 0 && value == 1);
    EQ(events_of(semaphore), POLLOUT);
}

CASE(signal_descriptors) {
    block(SIGUSR1);
    block(SIGUSR2);
    int fd = OK(signalfd(-1, only(SIGUSR1), SFD_NONBLOCK)), epoll = watching(fd, EPOLLIN);
    struct signalfd_siginfo info[2];
    raise(SIGUSR2);
    FAILS(read(fd, info, sizeof info), EAGAIN);
    CHILD(child) sigqueue(getppid(), SIGUSR1, (union sigval){.sival_int = 8});
    EQ(reported(epoll, fd, -1), EPOLLIN);
    FAILS(read(fd, info, 8), EINVAL);
    EQ(read(fd, info, sizeof info), sizeof *info);
    CHECK(info->ssi_signo == SIGUSR1 && (pid_t)info->ssi_pid == child && info->ssi_int == 8 && !is_pending(SIGUSR1));
    EQ(signalfd(fd, only(SIGUSR2), 0), fd);
    EQ(read(fd, info, sizeof info), sizeof *info);
    EQ(info->ssi_signo, SIGUSR2);
}
