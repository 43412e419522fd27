/* A bad pointer gives EFAULT. The calls are raw, as a C library may use the pointer itself. */
#include "../check.h"

static void check_outputs(void *bad) {
    int file = new_file("f", "text"), directory = OK(open(".", O_RDONLY));
    FAILS(syscall(SYS_read, file, bad, 4), EFAULT);
    FAILS(syscall(SYS_pread64, file, bad, 4, 0), EFAULT);
    FAILS(syscall(SYS_readv, file, &(struct iovec){bad, 4}, 1), EFAULT);
    READS(file, "text");
    FAILS(syscall(SYS_fstat, file, bad), EFAULT);
    FAILS(syscall(SYS_statfs, ".", bad), EFAULT);
    FAILS(syscall(SYS_getdents64, directory, bad, 512), EFAULT);
    FAILS(syscall(SYS_getcwd, bad, 512), EFAULT);
    FAILS(syscall(SYS_pipe2, bad, 0), EFAULT);
    FAILS(syscall(SYS_uname, bad), EFAULT);
    FAILS(syscall(SYS_sysinfo, bad), EFAULT);
    FAILS(syscall(SYS_times, bad), EFAULT);
    FAILS(syscall(SYS_getrandom, bad, 8, 0), EFAULT);
    FAILS(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, bad), EFAULT);
    FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8), EFAULT);
    FAILS(syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, bad), EFAULT);
    struct pipe pipe = new_pipe(0);
    WRITES(pipe.w, "kept");
    FAILS(syscall(SYS_read, pipe.r, bad, 4), EFAULT);
    READS(pipe.r, "kept");
}

static void check_both(void *bad) {
    check_outputs(bad);
    int file = new_file("f", ""), unbound = OK(socket(AF_UNIX, SOCK_DGRAM, 0));
    FAILS(syscall(SYS_write, file, bad, 4), EFAULT);
    FAILS(syscall(SYS_write, new_pipe(0).w, bad, 4), EFAULT);
    FAILS(syscall(SYS_writev, file, bad, 1), EFAULT);
    EQ(stat_of(file).st_size, 0);
    FAILS(syscall(SYS_openat, AT_FDCWD, bad, O_RDONLY), EFAULT);
    FAILS(syscall(SYS_chdir, bad), EFAULT);
    FAILS(syscall(SYS_execve, bad, (char *[]){"name", NULL}, NULL), EFAULT);
    FAILS(syscall(SYS_execve, self, bad, NULL), EFAULT);
    FAILS(syscall(SYS_execve, self, (char *[]){bad, NULL}, NULL), EFAULT);
    FAILS(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, bad, NULL), EFAULT);
    FAILS(syscall(SYS_ppoll, bad, 1, NULL, NULL, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8), EFAULT);
    FAILS(syscall(SYS_futex, bad, 0, 0, NULL), EFAULT);
    FAILS(syscall(SYS_fcntl, file, F_SETLK, bad), EFAULT);
    FAILS(syscall(SYS_bind, unbound, bad, 16), EFAULT);
    FAILS(syscall(SYS_sendmsg, unbound, bad, 0), EFAULT);
}

CASE(unmapped) { check_both((void *)8); }
CASE(in_the_kernel) { check_both((void *)0xffffffc080200000); }
CASE(without_access) { check_both(map(PAGE, PROT_NONE, MAP_PRIVATE, -1)); }

CASE(read_only) {
    char *page = strcpy(map(PAGE, RW, MAP_PRIVATE, -1), "unchanged");
    OK(mprotect(page, PAGE, PROT_READ));
    check_outputs(page);
    SAME(page, "unchanged");
}

CASE(at_the_end_of_a_mapping) {
    char *end = map(2 * PAGE, RW, MAP_PRIVATE, -1) + PAGE;
    OK(mprotect(end, PAGE, PROT_NONE));
    int fd = new_file("f", "");
    OK(access(strcpy(end - 2, "f"), F_OK));
    end[-1] = 'f';
    FAILS(access(end - 2, F_OK), EFAULT);
    FAILS(syscall(SYS_fstat, fd, end - 8), EFAULT);
}
