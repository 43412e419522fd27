/* TCP and UDP. Every address is that of one of the case's own sockets on 127.0.0.1. */
#include "../check.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>

typedef union { struct sockaddr any; struct sockaddr_in in; } address;
#define AT(place) &(address[]){place}->any, sizeof(struct sockaddr_in)

static address name_of(int fd) {
    address name;
    socklen_t length = sizeof name;
    OK(getsockname(fd, &name.any, &length));
    CHECK(length == sizeof name && name.in.sin_family == AF_INET);
    return name;
}

static int bound(int type) {
    int fd = OK(socket(AF_INET, type, 0));
    address any_port = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    OK(bind(fd, AT(any_port)));
    CHECK(name_of(fd).in.sin_port != 0);
    return fd;
}

static int listening(int flags) {
    int fd = bound(SOCK_STREAM | flags);
    OK(listen(fd, 16));
    return fd;
}

static int connected(int type, int to) {
    int fd = OK(socket(AF_INET, type, 0));
    OK(connect(fd, AT(name_of(to))));
    return fd;
}

static struct pipe connection(void) {
    int listener = listening(0), client = connected(SOCK_STREAM, listener);
    return (struct pipe){OK(accept(listener, NULL, NULL)), client};
}

static int option(int fd, int level, int name) {
    int value = -1;
    OK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

CASE(tcp_addresses) {
    int listener = listening(0), client = connected(SOCK_STREAM, listener);
    address peer, own = name_of(client);
    int server = OK(accept(listener, &peer.any, &(socklen_t){sizeof peer}));
    CHECK(peer.in.sin_port == own.in.sin_port && peer.in.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    EQ(own.in.sin_addr.s_addr, htonl(INADDR_LOOPBACK));
    OK(getpeername(client, &peer.any, &(socklen_t){sizeof peer}));
    CHECK(peer.in.sin_port == name_of(listener).in.sin_port && peer.in.sin_port == name_of(server).in.sin_port);
    FAILS(connect(client, AT(peer)), EISCONN);
}

CASE(errors) {
    int listener = listening(0), fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    address name = name_of(listener);
    FAILS(socket(200, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    FAILS(bind(fd, AT(name)), EADDRINUSE);
    FAILS(bind(fd, &name.any, 4), EINVAL);
    FAILS(bind(listener, AT(name)), EINVAL);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(getpeername(fd, &name.any, &(socklen_t){sizeof name}), ENOTCONN);
    FAILS(read(fd, &(char){0}, 1), ENOTCONN);
    FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
    FAILS(listen(bound(SOCK_DGRAM), 1), EOPNOTSUPP);
    FAILS(listen(new_pipe(0).r, 1), ENOTSOCK);
}

CASE(tcp_refused) {
    int closed = bound(SOCK_STREAM), fd = OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    FAILS(connect(OK(socket(AF_INET, SOCK_STREAM, 0)), AT(name_of(closed))), ECONNREFUSED);
    FAILS(connect(fd, AT(name_of(closed))), EINPROGRESS);
    wait_for(fd, POLLOUT);
    CHECK(events_of(fd) & POLLERR);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), 0);
}

CASE(tcp_without_blocking) {
    int listener = listening(SOCK_NONBLOCK), client = OK(socket(AF_INET, SOCK_STREAM, 0));
    FAILS(accept(listener, NULL, NULL), EAGAIN);
    OK(ioctl(client, FIONBIO, &(int){1}));
    FAILS(connect(client, AT(name_of(listener))), EINPROGRESS);
    wait_for(client, POLLOUT);
    EQ(option(client, SOL_SOCKET, SO_ERROR), 0);
    wait_for(listener, POLLIN);
    int server = OK(accept(listener, NULL, NULL));
    EQ(fcntl(server, F_GETFL) & O_NONBLOCK, 0);
    char *bytes = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    FAILS(read(client, bytes, 1), EAGAIN);
    long queued = 0;
    for (long n; (n = write(client, bytes, 16 * PAGE)) > 0;) queued += n;
    EQ(errno, EAGAIN);
    while (queued) queued -= OK(read(server, bytes, 16 * PAGE));
    wait_for(client, POLLOUT);
}

CASE(tcp_peek_and_shutdown) {
    struct pipe ends = connection();
    char text[8] = "";
    EQ(writev(ends.w, (struct iovec[]){{"ab", 2}, {"c", 1}}, 2), 3);
    EQ(recv(ends.r, text, 7, MSG_PEEK), 3);
    int waiting;
    OK(ioctl(ends.r, FIONREAD, &waiting));
    EQ(waiting, 3);
    CHILD(child) EQ(sendfile(ends.w, new_file("f", "defg"), NULL, 4), 4);
    EQ(recv(ends.r, text, 7, MSG_WAITALL), 7);
    SAME(text, "abcdefg");
    EXITS(child, 0);
    OK(shutdown(ends.w, SHUT_WR));
    READS(ends.r, "");
    EQ(events_of(ends.r), POLLIN | POLLOUT | POLLRDHUP);
    FAILS(send(ends.w, "x", 1, MSG_NOSIGNAL), EPIPE);
    WRITES(ends.r, "reply");
    OK(close(ends.r));
    READS(ends.w, "reply");
    READS(ends.w, "");
}

CASE(tcp_closing_with_unread_data_resets) {
    struct pipe ends = connection();
    WRITES(ends.w, "unread");
    wait_for(ends.r, POLLIN);
    OK(close(ends.r));
    FAILS(read(ends.w, &(char){0}, 1), ECONNRESET);
    FAILS(send(ends.w, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(tcp_large_write) {
    struct pipe ends = connection();
    transfer(ends.w, ends.r, MIB + 1);
}

CASE(tcp_backlog) {
    int listener = listening(0), clients[10];
    TIMES(i, 10) clients[i] = connected(SOCK_STREAM, listener), EQ(write(clients[i], &i, 8), 8);
    TIMES(i, 10) {
        int server = OK(accept(listener, NULL, NULL));
        long index;
        EQ(read(server, &index, 8), 8);
        OK(close(server));
        READS(clients[index], "");
    }
}

CASE(options) {
    int fd = connection().r, flags[][2] = {{SOL_SOCKET, SO_REUSEADDR}, {SOL_SOCKET, SO_KEEPALIVE}, {IPPROTO_TCP, TCP_NODELAY}};
    TIMES(i, COUNT(flags)) {
        EQ(option(fd, flags[i][0], flags[i][1]), 0);
        OK(setsockopt(fd, flags[i][0], flags[i][1], &(int){1}, sizeof(int)));
        EQ(option(fd, flags[i][0], flags[i][1]), 1);
    }
    CHECK(option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && option(fd, SOL_SOCKET, SO_SNDBUF) > 0);
    CHECK(!option(fd, SOL_SOCKET, SO_ACCEPTCONN) && option(listening(0), SOL_SOCKET, SO_ACCEPTCONN));
    FAILS(setsockopt(fd, SOL_SOCKET, 9999, &(int){1}, sizeof(int)), ENOPROTOOPT);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, 1), EINVAL);
    OK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 30000}, sizeof(struct timeval)));
    TAKES_AT_LEAST(15, FAILS(read(fd, &(char){0}, 1), EAGAIN));
}

CASE(udp) {
    int server = bound(SOCK_DGRAM), client = bound(SOCK_DGRAM);
    char *bytes = map(MIB, RW, MAP_PRIVATE, -1);
    FAILS(write(client, "x", 1), EDESTADDRREQ);
    FAILS(recv(server, bytes, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(sendto(client, bytes, 65508, 0, AT(name_of(server))), EMSGSIZE);
    int lengths[] = {5, 0, 1400, 100};
    TIMES(i, 4) EQ(sendto(client, bytes, lengths[i], 0, AT(name_of(server))), lengths[i]);
    address from;
    EQ(recvfrom(server, bytes, MIB, MSG_PEEK, &from.any, &(socklen_t){sizeof from}), 5);
    EQ(from.in.sin_port, name_of(client).in.sin_port);
    TIMES(i, 3) EQ(read(server, bytes, MIB), lengths[i]);
    EQ(read(server, bytes, 10), 10);
    EQ(events_of(server), POLLOUT);
    WRITES(connected(SOCK_DGRAM, server), "connected");
    READS(server, "connected");
}

CASE(udp_over_loopback_arrives_at_once) {
    int server = bound(SOCK_DGRAM), client = bound(SOCK_DGRAM);
    char byte;
    TIMES(i, 100) {
        EQ(sendto(client, "x", 1, 0, AT(name_of(server))), 1);
        EQ(recv(server, &byte, 1, MSG_DONTWAIT), 1);
    }
}

CASE(udp_connected_sockets_hear_only_their_peer) {
    int peer = bound(SOCK_DGRAM), fd = connected(SOCK_DGRAM, peer), stranger = bound(SOCK_DGRAM);
    EQ(sendto(stranger, "stranger", 8, 0, AT(name_of(fd))), 8);
    EQ(sendto(peer, "peer", 4, 0, AT(name_of(fd))), 4);
    READS(fd, "peer");
}
