/* One wait of each kind. The child ends each after 60 ms in a function named after the kind. */
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "specimen.h"

static int by_pipe[2], by_unix[2], by_poll[2], by_epoll[2], silent[2], by_eventfd, by_tcp[2];
static long long message = 1;

#define RECEIVE(descriptor) CHECK(read(descriptor, &message, 8) == 8)
#define SENDER(name, descriptor)                                                                   \
    FUNCTION void name(void) {                                                                     \
        SPIN(60 * MS);                                                                             \
        CHECK(write(descriptor, &message, 8) == 8);                                                \
    }

SENDER(send_pipe, by_pipe[1])
SENDER(send_unix, by_unix[1])
SENDER(send_eventfd, by_eventfd)
SENDER(send_tcp, by_tcp[1])
SENDER(send_poll, by_poll[1])
SENDER(send_epoll, by_epoll[1])

FUNCTION void on_pipe(void) { RECEIVE(by_pipe[0]); }
FUNCTION void on_unix(void) { RECEIVE(by_unix[0]); }
FUNCTION void on_eventfd(void) { RECEIVE(by_eventfd); }
FUNCTION void on_tcp(void) { RECEIVE(by_tcp[0]); }
FUNCTION void on_child(void) { CHECK(wait(NULL) > 0); }

FUNCTION void on_poll(void) {
    struct pollfd either[] = {{silent[0], POLLIN}, {by_poll[0], POLLIN}};
    CHECK(poll(either, 2, 10000) == 1);
}

FUNCTION void on_epoll(void) {
    struct epoll_event event = {EPOLLIN};
    int set = epoll_create1(0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, by_epoll[0], &event) == 0 && epoll_wait(set, &event, 1, -1) == 1);
}

FUNCTION void on_timeout(void) { CHECK(poll(&(struct pollfd){silent[0], POLLIN}, 1, 60) == 0); }

static void connect_on_loopback(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    CHECK(connect(by_tcp[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size) == 0);
    by_tcp[1] = accept(listener, NULL, NULL);
}

int main(void) {
    CHECK(pipe(by_pipe) == 0 && pipe(by_poll) == 0 && pipe(by_epoll) == 0 && pipe(silent) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, by_unix) == 0);
    by_eventfd = eventfd(0, 0);
    connect_on_loopback();
    if (fork() == 0) {
        prctl(PR_SET_NAME, "sender");
        send_pipe(), send_unix(), send_eventfd(), send_poll(), send_epoll(), send_tcp();
        SPIN(150 * MS);
        _exit(0);
    }
    on_pipe(), on_unix(), on_eventfd(), on_poll(), on_epoll(), on_tcp(), on_timeout(), on_child();
}
