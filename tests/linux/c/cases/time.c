/* Clocks, sleeping and timers. */
#include "../check.h"
#include <sys/timerfd.h>
#include <sys/times.h>

#define SETTING(first, interval) (&(struct itimerspec){*MILLISECONDS(interval), *MILLISECONDS(first)})

CASE(clocks) {
    clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME, CLOCK_REALTIME_COARSE};
    struct timespec value;
    TIMES(i, COUNT(clocks)) {
        long first = clock_now(clocks[i]), next;
        while ((next = clock_now(clocks[i])) == first) {}
        CHECK(next > first);
        OK(clock_getres(clocks[i], &value));
        CHECK(value.tv_sec == 0 && value.tv_nsec > 0);
    }
    FAILS(clock_gettime(99, &value), EINVAL);
    struct timeval day;
    long before = clock_now(CLOCK_REALTIME) / 1000;
    OK(syscall(SYS_gettimeofday, &day, NULL));
    long microseconds = day.tv_sec * 1000000 + day.tv_usec;
    CHECK(before <= microseconds && microseconds <= clock_now(CLOCK_REALTIME) / 1000);
    CHECK(day.tv_sec > 1700000000);
}

CASE(processor_time) {
    CHILD(child) while (clock_now(CLOCK_PROCESS_CPUTIME_ID) < 50 * MS || clock_now(CLOCK_THREAD_CPUTIME_ID) < 50 * MS) {}
    EXITS(child, 0);
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    OK(getrusage(RUSAGE_CHILDREN, &usage));
    timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
    CHECK(usage.ru_utime.tv_sec || usage.ru_utime.tv_usec >= 40000);
    FAILS(getrusage(5, &usage), EINVAL);
    struct tms ticks;
    OK(times(&ticks));
    CHECK(ticks.tms_cutime + ticks.tms_cstime >= 3);
}

CASE(sleeping) {
    TAKES_AT_LEAST(10, OK(syscall(SYS_nanosleep, MILLISECONDS(10), NULL)));
    TAKES_AT_LEAST(10, EQ(clock_nanosleep(CLOCK_MONOTONIC, 0, MILLISECONDS(10), NULL), 0));
    FAILS(nanosleep(&(struct timespec){0, 1000 * MS}, NULL), EINVAL);
    FAILS(nanosleep(&(struct timespec){-1, 0}, NULL), EINVAL);
    TIMES(clock, 2) {
        long end = clock_now(clock) / MS + 10;
        EQ(clock_nanosleep(clock, TIMER_ABSTIME, MILLISECONDS(end), NULL), 0);
        CHECK(clock_now(clock) >= end * MS);
        EQ(clock_nanosleep(clock, TIMER_ABSTIME, MILLISECONDS(1), NULL), 0);
    }
    record(SIGALRM, 0);
    start_ticks();
    FAILS(nanosleep(&(struct timespec){LONG_MAX, 0}, NULL), EINTR);
}

CASE(interval_timer) {
    struct itimerval old;
    EQ(alarm(1000), 0);
    OK(getitimer(ITIMER_REAL, &old));
    CHECK(old.it_value.tv_sec > 900 && old.it_value.tv_sec <= 1000 && !timerisset(&old.it_interval));
    FAILS(setitimer(9, &old, NULL), EINVAL);
    block(SIGALRM);
    TAKES_AT_LEAST(30, ({ start_ticks(); TIMES(i, 3) EQ(sigwaitinfo(only(SIGALRM), NULL), SIGALRM); }));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, &old));
    EQ(old.it_interval.tv_usec, 10000);
    OK(getitimer(ITIMER_REAL, &old));
    CHECK(!timerisset(&old.it_value));
}

CASE(posix_timer) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 31};
    block(SIGUSR1);
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    OK(timer_settime(timer, 0, SETTING(100000, 0), NULL));
    struct itimerspec left;
    OK(timer_gettime(timer, &left));
    CHECK(left.it_value.tv_sec > 50 && left.it_value.tv_sec <= 100);
    OK(timer_settime(timer, 0, SETTING(2, 2), NULL));
    OK(nanosleep(MILLISECONDS(20), NULL));
    siginfo_t info;
    EQ(sigwaitinfo(only(SIGUSR1), &info), SIGUSR1);
    CHECK(info.si_code == SI_TIMER && info.si_value.sival_int == 31 && timer_getoverrun(timer) >= 5);
    OK(timer_delete(timer));
    FAILS(syscall(SYS_timer_gettime, 999, &left), EINVAL);
}

CASE(timer_descriptors) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
    uint64_t count;
    struct itimerspec old;
    FAILS(timerfd_create(99, 0), EINVAL);
    TAKES_AT_LEAST(10, (OK(timerfd_settime(fd, 0, SETTING(10, 0), NULL)), EQ(read(fd, &count, 8), 8)));
    CHECK(count == 1 && events_of(fd) == 0);
    OK(timerfd_settime(fd, 0, SETTING(2, 2), NULL));
    OK(nanosleep(MILLISECONDS(20), NULL));
    FAILS(read(fd, &count, 4), EINVAL);
    CHECK(read(fd, &count, 8) == 8 && count >= 10);
    OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, SETTING(1, 0), &old));
    EQ(old.it_interval.tv_nsec, 2 * MS);
    wait_for(fd, POLLIN);
    OK(timerfd_settime(fd, 0, SETTING(100000, 0), NULL)), OK(fcntl(fd, F_SETFL, O_NONBLOCK));
    FAILS(read(fd, &count, 8), EAGAIN);
    OK(timerfd_gettime(fd, &old));
    CHECK(old.it_value.tv_sec > 50);
}
