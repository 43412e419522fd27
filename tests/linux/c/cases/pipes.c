/* Pipes and FIFOs. */
#include "../check.h"

CASE(basics) {
    struct pipe pipe = new_pipe(O_CLOEXEC);
    CHECK(S_ISFIFO(stat_of(pipe.r).st_mode) && fcntl(pipe.w, F_GETFD) == FD_CLOEXEC);
    FAILS(pipe2((int[2]){0}, 1), EINVAL);
    FAILS(lseek(pipe.r, 0, SEEK_SET), ESPIPE);
    FAILS(pwrite(pipe.w, "x", 1, 0), ESPIPE);
    FAILS(write(pipe.r, "x", 1), EBADF);
    EQ(read(pipe.r, &(char){0}, 0), 0);
    CHECK(events_of(pipe.r) == 0 && events_of(pipe.w) == POLLOUT);
    WRITES(pipe.w, "one");
    WRITES(pipe.w, "two");
    int waiting;
    OK(ioctl(pipe.r, FIONREAD, &waiting));
    EQ(waiting, 6);
    OK(close(pipe.w));
    EQ(events_of(pipe.r), POLLIN | POLLHUP);
    READS(pipe.r, "onetwo");
    EQ(events_of(pipe.r), POLLHUP);
    READS(pipe.r, "");
}

CASE(capacity) {
    struct pipe pipe = new_pipe(O_NONBLOCK);
    char *bytes = map(MIB, RW, MAP_PRIVATE, -1);
    FAILS(read(pipe.r, bytes, 1), EAGAIN);
    EQ(fcntl(pipe.w, F_GETPIPE_SZ), 65536);
    EQ(write(pipe.w, bytes, MIB), 65536);
    FAILS(write(pipe.w, bytes, 1), EAGAIN);
    EQ(read(pipe.r, bytes, 100), 100);
    FAILS(write(pipe.w, bytes, PIPE_BUF), EAGAIN);
    EQ(events_of(pipe.w), 0);
    EQ(read(pipe.r, bytes, MIB), 65436);
    EQ(events_of(pipe.w), POLLOUT);
}

CASE(no_reader) {
    struct pipe pipe = new_pipe(0);
    CHILD(blocked) close(pipe.r), write(pipe.w, map(MIB, RW, MAP_PRIVATE, -1), MIB);
    await(pipe);
    OK(close(pipe.r));
    DIES(blocked, SIGPIPE);
    CHECK(events_of(pipe.w) & POLLERR);
    record(SIGPIPE, 0);
    FAILS(write(pipe.w, "x", 1), EPIPE);
    EQ(caught[SIGPIPE], 1);
}

CASE(a_large_write) {
    struct pipe pipe = new_pipe(0);
    transfer(pipe.w, pipe.r, MIB + 1);
}

CASE(small_writes_are_not_interleaved) {
    struct pipe pipe = new_pipe(0);
    char block[3000];
    TIMES(i, 3) { CHILD(writer) TIMES(j, 40) EQ(write(pipe.w, memset(block, i, sizeof block), sizeof block), sizeof block); }
    TIMES(i, 120) {
        for (size_t got = 0; got < sizeof block;) got += OK(read(pipe.r, block + got, sizeof block - got));
        EQ(memcmp(block, block + 1, sizeof block - 1), 0);
    }
}

CASE(a_killed_reader_takes_nothing) {
    struct pipe pipe = new_pipe(0), started = new_pipe(0);
    CHILD(reader) post(started), await(pipe);
    await(started);
    OK(kill(reader, SIGKILL));
    DIES(reader, SIGKILL);
    WRITES(pipe.w, "all");
    READS(pipe.r, "all");
}

CASE(fifos) {
    OK(mkfifo("p", 0666));
    EQ(lstat_of("p").st_mode, S_IFIFO | 0644);
    FAILS(open("p", O_WRONLY | O_NONBLOCK), ENXIO);
    int reader = OK(open("p", O_RDONLY | O_NONBLOCK));
    EQ(events_of(reader), 0);
    READS(reader, "");
    int both = OK(open("p", O_RDWR));
    WRITES(both, "dropped with the last descriptor");
    OK(close(reader)), OK(close(both));
    CHILD(child) WRITES(OK(open("p", O_WRONLY | O_TRUNC)), "met");
    reader = OK(open("p", O_RDONLY));
    READS(reader, "met");
    READS(reader, "");
    EXITS(child, 0);
}
