/* Sockets of the Unix domain. */
#include "../check.h"
#include <stddef.h>
#include <sys/un.h>

#define NAMED(path) (struct sockaddr *)&(struct sockaddr_un){AF_UNIX, path}, sizeof(struct sockaddr_un)

static struct pipe new_pair(int type) {
    int ends[2];
    OK(socketpair(AF_UNIX, type, 0, ends));
    return (struct pipe){ends[0], ends[1]};
}

CASE(stream) {
    struct pipe pair = new_pair(SOCK_STREAM);
    char text[8] = "";
    CHECK(S_ISSOCK(stat_of(pair.r).st_mode) && events_of(pair.r) == POLLOUT);
    FAILS(recv(pair.r, text, 1, MSG_DONTWAIT), EAGAIN);
    WRITES(pair.w, "one");
    WRITES(pair.w, "two");
    EQ(recv(pair.r, text, 2, MSG_PEEK), 2);
    OK(shutdown(pair.w, SHUT_WR));
    EQ(events_of(pair.r), POLLIN | POLLOUT | POLLRDHUP);
    READS(pair.r, "onetwo");
    READS(pair.r, "");
    record(SIGPIPE, 0);
    FAILS(send(pair.w, "x", 1, MSG_NOSIGNAL), EPIPE);
    FAILS(send(pair.w, "x", 1, 0), EPIPE);
    EQ(caught[SIGPIPE], 1);
    WRITES(pair.r, "back");
    READS(pair.w, "back");
    OK(close(pair.w));
    CHECK(events_of(pair.r) & POLLHUP);
}

CASE(a_large_write) {
    struct pipe pair = new_pair(SOCK_STREAM);
    transfer(pair.w, pair.r, MIB + 1);
}

CASE(message_boundaries) {
    TIMES(packets, 2) {
        struct pipe pair = new_pair((packets ? SOCK_SEQPACKET : SOCK_DGRAM) | SOCK_NONBLOCK);
        const char *messages[] = {"one", "", "too long", "last"};
        TIMES(i, 4) WRITES(pair.w, messages[i]);
        READS(pair.r, "one");
        READS(pair.r, "");
        char text[3];
        EQ(recv(pair.r, text, 3, MSG_PEEK | MSG_TRUNC), 8);
        struct msghdr message = {.msg_iov = &(struct iovec){text, 3}, .msg_iovlen = 1};
        EQ(recvmsg(pair.r, &message, 0), 3);
        EQ(message.msg_flags, MSG_TRUNC);
        READS(pair.r, "last");
        FAILS(read(pair.r, text, 3), EAGAIN);
        while (write(pair.w, "full", 4) == 4) {}
        EQ(errno, EAGAIN);
    }
}

CASE(named_stream) {
    int listener = OK(socket(AF_UNIX, SOCK_STREAM, 0)), client = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    FAILS(connect(client, NAMED("s")), ENOENT);
    OK(bind(listener, NAMED("s")));
    EQ(lstat_of("s").st_mode, S_IFSOCK | 0755);
    FAILS(open("s", O_RDONLY), ENXIO);
    FAILS(bind(client, NAMED("s")), EADDRINUSE);
    FAILS(connect(client, NAMED("s")), ECONNREFUSED);
    FAILS(accept(listener, NULL, NULL), EINVAL);
    FAILS(write(client, "x", 1), ENOTCONN);
    OK(listen(listener, 4));
    FAILS(connect(OK(socket(AF_UNIX, SOCK_DGRAM, 0)), NAMED("s")), EPROTOTYPE);
    OK(connect(client, NAMED("./s")));
    FAILS(connect(client, NAMED("s")), EISCONN);
    WRITES(client, "early");
    EQ(events_of(listener), POLLIN);
    struct sockaddr_un address;
    socklen_t length = sizeof address;
    int server = OK(accept4(listener, (struct sockaddr *)&address, &length, SOCK_CLOEXEC));
    CHECK(length == sizeof(sa_family_t) && fcntl(server, F_GETFD) == FD_CLOEXEC);
    READS(server, "early");
    length = sizeof address;
    OK(getpeername(client, (struct sockaddr *)&address, &length));
    CHECK(length == 4 && !strcmp(address.sun_path, "s"));
    struct ucred peer;
    OK(getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK(peer.pid == getpid() && peer.uid == geteuid());
    OK(close(listener));
    FAILS(connect(OK(socket(AF_UNIX, SOCK_STREAM, 0)), NAMED("s")), ECONNREFUSED);
}

CASE(named_datagrams) {
    int one = OK(socket(AF_UNIX, SOCK_DGRAM, 0)), two = OK(socket(AF_UNIX, SOCK_DGRAM, 0));
    OK(bind(one, NAMED("one"))), OK(bind(two, NAMED("two")));
    FAILS(write(one, "x", 1), ENOTCONN);
    EQ(sendto(one, "ping", 4, 0, NAMED("two")), 4);
    struct sockaddr_un from = {0};
    socklen_t length = sizeof from;
    EQ(recvfrom(two, (char[8]){0}, 8, 0, (struct sockaddr *)&from, &length), 4);
    SAME(from.sun_path, "one");
    OK(connect(two, (struct sockaddr *)&from, length));
    WRITES(two, "pong");
    READS(one, "pong");
    OK(close(one));
    FAILS(write(two, "x", 1), ECONNREFUSED);
}

CASE(abstract_names) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1;
    length += sprintf(address.sun_path + 1, "rel4-linux-tests-%d-%ld", getpid(), clock_now(CLOCK_REALTIME));
    struct sockaddr *name = (struct sockaddr *)&address;
    int listener = OK(socket(AF_UNIX, SOCK_SEQPACKET, 0)), other = OK(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    OK(bind(listener, name, length));
    OK(listen(listener, 1));
    FAILS(bind(other, name, length), EADDRINUSE);
    CHILD(child) {
        int client = OK(socket(AF_UNIX, SOCK_SEQPACKET, 0));
        OK(connect(client, name, length));
        WRITES(client, "hello");
    }
    int server = OK(accept(listener, NULL, NULL));
    READS(server, "hello");
    READS(server, "");
    EXITS(child, 0);
    OK(close(listener));
    OK(bind(other, name, length));
}

struct rights { struct cmsghdr header; int fds[2]; };

static long send_two(int socket, int first, int second) {
    struct rights control = {{.cmsg_len = CMSG_LEN(8), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}, {first, second}};
    return sendmsg(socket, &(struct msghdr){.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1,
                                            .msg_control = &control, .msg_controllen = sizeof control}, 0);
}

CASE(passing_descriptors) {
    TIMES(datagrams, 2) {
        struct pipe pair = new_pair(datagrams ? SOCK_DGRAM : SOCK_STREAM);
        FAILS(send_two(pair.w, 2, 99), EBADF);
        CHILD(child) {
            int file = new_file("f", "abcdef");
            struct pipe pipe = new_pipe(0);
            OK(lseek(file, 3, SEEK_SET));
            WRITES(pipe.w, "piped");
            EQ(send_two(pair.w, file, pipe.r), 1);
        }
        EXITS(child, 0);
        struct rights control = {0};
        struct msghdr message = {.msg_iov = &(struct iovec){(char[4]){0}, 4}, .msg_iovlen = 1,
                                 .msg_control = &control, .msg_controllen = sizeof control};
        EQ(recvmsg(pair.r, &message, MSG_CMSG_CLOEXEC), 1);
        CHECK(control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(8));
        EQ(fcntl(control.fds[0], F_GETFD), FD_CLOEXEC);
        READS(control.fds[0], "def");
        READS(control.fds[1], "piped");
    }
}

CASE(descriptors_that_are_not_received_are_closed) {
    TIMES(closes, 2) {
        struct pipe pair = new_pair(SOCK_STREAM), pipe = new_pipe(0);
        EQ(send_two(pair.w, pipe.w, pipe.w), 1);
        OK(close(pipe.w));
        EQ(events_of(pipe.r), 0);
        if (closes) OK(close(pair.r));
        else READS(pair.r, "x");
        READS(pipe.r, "");
    }
}
