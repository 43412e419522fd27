/* The table of descriptors, and locks on files. */
#include "../check.h"
#include <sys/file.h>

CASE(duplicates) {
    int fd = new_file("f", "abcdef"), copy = OK(dup(fd));
    OK(lseek(fd, 4, SEEK_SET));
    READS(copy, "ef");
    OK(fcntl(copy, F_SETFL, O_NONBLOCK | O_WRONLY));
    EQ(fcntl(fd, F_GETFL) & (O_ACCMODE | O_NONBLOCK | O_CREAT), O_RDWR | O_NONBLOCK);
    OK(close(fd));
    FAILS(close(fd), EBADF);
    FAILS(dup2(fd, copy), EBADF);
    EQ(dup(copy), fd);
    EQ(fcntl(fd, F_DUPFD, 50), 50);
    EQ(fcntl(fd, F_DUPFD_CLOEXEC, 50), 51);
    CHECK(fcntl(50, F_GETFD) == 0 && fcntl(51, F_GETFD) == FD_CLOEXEC && fcntl(OK(dup(51)), F_GETFD) == 0);
    OK(ioctl(50, FIOCLEX));
    EQ(fcntl(50, F_GETFD), FD_CLOEXEC);
    OK(fcntl(50, F_SETFD, 0));
    EQ(fcntl(50, F_GETFD), 0);
    FAILS(syscall(SYS_dup3, fd, fd, 0), EINVAL);
    FAILS(syscall(SYS_dup3, fd, 60, 1), EINVAL);
    FAILS(dup2(fd, -1), EBADF);
    FAILS(fcntl(fd, 9999), EINVAL);
    CHECK(!isatty(fd) && errno == ENOTTY);
    struct pipe pipe = new_pipe(0);
    EQ(dup2(fd, pipe.w), pipe.w);
    READS(pipe.r, "");
}

CASE(closing_a_range) {
    TIMES(i, 5) OK(dup2(2, 40 + i));
    OK(syscall(SYS_close_range, 41, 42, 0));
    OK(syscall(SYS_close_range, 44, ~0U, 4 /* CLOSE_RANGE_CLOEXEC */));
    int flags[] = {0, -1, -1, 0, FD_CLOEXEC};
    TIMES(i, 5) EQ(fcntl(40 + i, F_GETFD), flags[i]);
    FAILS(syscall(SYS_close_range, 5, 4, 0), EINVAL);
}

CASE(the_limit) {
    struct rlimit limit;
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 30}));
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(limit.rlim_cur == 20 && limit.rlim_max == 30);
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){31, 30}), EINVAL);
    FAILS(dup2(2, 20), EBADF);
    FAILS(fcntl(2, F_DUPFD, 20), EINVAL);
    while (OK(dup(2)) < 19) {}
    FAILS(open("new", O_CREAT, 0666), EMFILE);
    FAILS(access("new", F_OK), ENOENT);
    OK(close(19));
    FAILS(pipe((int[2]){0}), EMFILE);
    EQ(dup(2), 19);
}

#define RANGE(type, start, length) (&(struct flock){.l_type = type, .l_start = start, .l_len = length})

CASE(record_locks) {
    int fd = new_file("f", "");
    OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 0, 20)));
    OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 20, 10)));
    OK(fcntl(fd, F_SETLK, RANGE(F_UNLCK, 5, 5)));
    OK(fcntl(fd, F_SETLK, RANGE(F_RDLCK, 100, 0)));
    FAILS(fcntl(fd, F_SETLK, RANGE(F_RDLCK, -1, 1)), EINVAL);
    CHILD(child) {
        struct flock *found = RANGE(F_RDLCK, 15, 1);
        OK(fcntl(fd, F_GETLK, found));
        CHECK(found->l_type == F_WRLCK && found->l_start == 10 && found->l_len == 20 && found->l_pid == getppid());
        found = RANGE(F_RDLCK, 30, 0);
        OK(fcntl(fd, F_GETLK, found));
        EQ(found->l_type, F_UNLCK);
        FAILS(fcntl(fd, F_SETLK, RANGE(F_RDLCK, 4, 2)), EAGAIN);
        FAILS(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 1L << 40, 1)), EAGAIN);
        OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 5, 5))), OK(fcntl(fd, F_SETLK, RANGE(F_RDLCK, 200, 1)));
    }
    EXITS(child, 0);
    OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 0, 0)));
    /* Closing any descriptor of the file drops the process's locks. */
    int reader = OK(open("f", O_RDONLY));
    FAILS(fcntl(reader, F_SETLK, RANGE(F_WRLCK, 0, 1)), EBADF);
    OK(close(reader));
    CHILD(next) OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 0, 0)));
    EXITS(next, 0);
}

CASE(waiting_for_a_record_lock) {
    int fd = new_file("f", "");
    struct pipe interrupted = new_pipe(0);
    OK(fcntl(fd, F_SETLK, RANGE(F_WRLCK, 0, 1)));
    CHILD(child) {
        record(SIGALRM, 0);
        start_ticks();
        FAILS(fcntl(fd, F_SETLKW, RANGE(F_WRLCK, 0, 1)), EINTR);
        signal(SIGALRM, SIG_IGN);
        post(interrupted);
        OK(fcntl(fd, F_SETLKW, RANGE(F_WRLCK, 0, 1)));
        READS(fd, "released");
    }
    await(interrupted);
    EQ(pwrite(fd, "released", 8, 0), 8);
    OK(fcntl(fd, F_SETLK, RANGE(F_UNLCK, 0, 0)));
    EXITS(child, 0);
}

CASE(flock_belongs_to_the_open_file) {
    int one = new_file("f", ""), two = OK(open("f", O_RDONLY)), copy = OK(dup(one));
    OK(flock(one, LOCK_SH)), OK(flock(two, LOCK_SH));
    FAILS(flock(two, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    OK(flock(two, LOCK_UN));
    OK(flock(copy, LOCK_EX));
    OK(close(one));
    FAILS(flock(two, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    FAILS(flock(two, 0), EINVAL);
    CHILD(child) {
        OK(close(copy));
        OK(flock(two, LOCK_EX));
        READS(two, "released");
    }
    WRITES(copy, "released");
    OK(close(copy));
    EXITS(child, 0);
}
