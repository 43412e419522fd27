/* /dev, /proc, /sys, and the calls that describe the system. */
#include "../check.h"
#include <sched.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

CASE(devices) {
    int null = OK(open("/dev/null", O_RDWR | O_TRUNC)), zero = OK(open("/dev/zero", O_RDWR));
    CHECK(S_ISCHR(stat_of(null).st_mode) && stat_of(null).st_rdev == makedev(1, 3));
    WRITES(null, "dropped");
    READS(null, "");
    CHECK(events_of(null) == (POLLIN | POLLOUT) && !isatty(null));
    long words[2] = {1, 1};
    CHECK(read(zero, words, 16) == 16 && !words[0] && !words[1]);
    EQ(map(PAGE, RW, MAP_PRIVATE, zero)[7]++, 0);
    CHECK(read(OK(open("/dev/urandom", O_RDONLY)), words, 16) == 16 && words[0] != words[1]);
}

CASE(random_bytes_differ_after_fork) {
    long *words = (long *)map(PAGE, RW, MAP_SHARED, -1);
    CHILD(child) EQ(getrandom(words, 8, 0), 8);
    EQ(getrandom(words + 1, 8, GRND_NONBLOCK), 8);
    EXITS(child, 0);
    CHECK(words[0] != words[1]);
    FAILS(getrandom(words, 8, 0x100), EINVAL);
}

static const char *link_text(const char *path) {
    static char text[PATH_MAX];
    text[OK(readlink(path, text, sizeof text - 1))] = 0;
    return text;
}

static const char *process_file(pid_t pid, const char *name) {
    static char path[64];
    sprintf(path, "/proc/%d/%s", pid, name);
    return path;
}

CASE(proc_self) {
    SAME(link_text("/proc/self/exe"), self);
    EQ(atoi(link_text("/proc/self")), getpid());
    EQ(atoi(file_text("/proc/self/stat")), getpid());
    const char *line = file_text("/proc/self/cmdline");
    SAME(line, arguments[0]);
    SAME(line + strlen(line) + 1, arguments[1]);
    CHECK(strstr(file_text("/proc/self/smaps"), "\nRss:"));
    CHECK(strstr(file_text("/proc/self/maps"), "[stack]"));
    EQ(dup2(new_file("f", "again"), 40), 40);
    HOLDS("/proc/self/fd/40", "again");
    SAME(strrchr(link_text("/proc/self/fd/40"), '/'), "/f");
}

CASE(proc_of_another_process) {
    struct pipe named = new_pipe(0);
    CHILD(child) OK(prctl(PR_SET_NAME, "a name")), post(named), pause();
    await(named);
    CHECK(*file_text(process_file(child, "cmdline")));
    int signals[] = {SIGSTOP, SIGKILL};
    TIMES(i, 2) {
        OK(kill(child, signals[i]));
        OK(waitid(P_PID, child, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT));
        char start[64];
        int length = sprintf(start, "%d (a name) %c %d %d ", child, "TZ"[i], getpid(), getpgrp()), spaces = 0;
        const char *text = file_text(process_file(child, "stat"));
        if (strncmp(text, start, length)) SAME(text, start);
        for (; *text; text++) spaces += *text == ' ';
        CHECK(spaces >= 52);
    }
    DIES(child, SIGKILL);
    FAILS(open(process_file(child, "stat"), O_RDONLY), ENOENT);
}

CASE(memory_and_mounts) {
    struct sysinfo info;
    OK(sysinfo(&info));
    CHECK(info.freeram > 0 && info.freeram < info.totalram && info.procs > 0 && info.mem_unit > 0);
    unsigned long total, available;
    EQ(sscanf(file_text("/proc/meminfo"), "MemTotal: %lu kB MemFree: %lu kB", &total, &available), 2);
    CHECK(available < total);
    CHECK(strstr(file_text("/proc/mounts"), " /proc proc "));
    CHECK(strstr(file_text("/proc/self/mountinfo"), " / /proc rw"));
}

CASE(processors) {
    cpu_set_t set;
    OK(sched_getaffinity(0, sizeof set, &set));
    CHECK(CPU_COUNT(&set) >= 1 && CPU_COUNT(&set) <= sysconf(_SC_NPROCESSORS_ONLN));
    EQ(file_text("/sys/devices/system/cpu/online")[0], '0');
    FAILS(syscall(SYS_sched_getaffinity, 0, 1, &set), EINVAL);
    EQ(sched_yield(), 0);
}

CASE(names_and_limits) {
    struct utsname system;
    OK(uname(&system));
    SAME(system.sysname, "Linux");
    SAME(system.machine, "riscv64");
    CHECK(atoi(system.release) >= 4);
    char name[16];
    OK(prctl(PR_SET_NAME, "longer than fifteen bytes"));
    OK(prctl(PR_GET_NAME, name));
    SAME(name, "longer than fif");
    FAILS(prctl(9999), EINVAL);
    struct rlimit limit;
    OK(prlimit(getpid(), RLIMIT_STACK, NULL, &limit));
    CHECK(limit.rlim_cur >= MIB && limit.rlim_cur <= limit.rlim_max);
    FAILS(prlimit(0, 99, NULL, &limit), EINVAL);
}

/* The C libraries do without these. */
CASE(optional_calls_do_not_pretend) {
    enum { RISCV_HWPROBE = 258, RSEQ = 293, CLONE3 = 435 };
    long numbers[] = {RISCV_HWPROBE, RSEQ, CLONE3};
    TIMES(i, COUNT(numbers)) {
        EQ(syscall(numbers[i], 8, 1, 0, 0, 0), -1);
        CHECK(errno == ENOSYS || errno == EINVAL || errno == EFAULT);
    }
}
