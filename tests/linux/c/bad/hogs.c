/* Programs that take all they can get. Each must be refused or killed. */
#include "bystander.h"

static struct pipe refused;

static _Noreturn void report_refusal(bool is_expected) {
    WRITES(refused.w, is_expected ? "refused" : strerror(errno));
    for (;;) pause();
}

static void report_death(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    errno = ECHILD;
    report_refusal(info->si_status == SIGKILL);
}

/* Runs `hog` without privileges until its first refusal or death, and then kills all its processes. */
static void run(void (*hog)(void)) {
    refused = new_pipe(0);
    OK(mkdir("hog", 0777)), OK(chmod("hog", 0777));
    CHILD(leader) {
        OK(setpgid(0, 0)), OK(chdir("hog"));
        struct rlimit files;
        OK(getrlimit(RLIMIT_NOFILE, &files));
        OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
        become_nobody();
        handle(SIGCHLD, report_death, 0);
        hog();
    }
    OK(close(refused.w));
    /* A dead leader cannot report, and its children may hold the pipe open. */
    siginfo_t death = {0};
    while (!death.si_pid && !OK(poll(&(struct pollfd){refused.r, POLLIN, 0}, 1, 100)))
        OK(waitid(P_PID, leader, &death, WEXITED | WNOHANG | WNOWAIT));
    OK(kill(-leader, SIGKILL));
    for (char report[8] = ""; OK(read(refused.r, report, 7));) SAME(report, "refused");
    DIES(leader, SIGKILL);
    remove_tree("hog");
}

#define HOG(name) \
    static void name(void); \
    static void run_##name(bool is_warm_up) { (void)is_warm_up, run(name); } \
    SERVER_CASE(name) { check_harmless(run_##name); } \
    static void name(void)

static _Noreturn void refused_with(int error) { report_refusal(errno == error || errno == ENOMEM); }

HOG(fork_bomb) {
    while (fork() >= 0) {}
    refused_with(EAGAIN);
}

static pthread_attr_t attributes;

static void *start_threads(void *unused) {
    pthread_t thread;
    while (!(errno = pthread_create(&thread, &attributes, start_threads, unused))) {}
    refused_with(EAGAIN);
}

HOG(thread_bomb) {
    pthread_attr_init(&attributes);
    EQ(pthread_attr_setstacksize(&attributes, 32 * PAGE), 0);
    start_threads(NULL);
}

static void touch_until_refused(long length, long step, int flags) {
    for (char *pages; (pages = mmap(NULL, length, RW, flags | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED;)
        TIMES(i, length / step) pages[i * step] = 1;
    refused_with(ENOMEM);
}

HOG(private_memory) { touch_until_refused(4 * MIB, PAGE, MAP_PRIVATE); }
HOG(shared_memory) { touch_until_refused(4 * MIB, PAGE, MAP_SHARED); }
HOG(page_tables) { touch_until_refused(64 * MIB, 2 * MIB, MAP_PRIVATE | MAP_NORESERVE); }

HOG(mappings) {
    /* Neighbours differ, so that they cannot be merged. */
    for (int i = 0; mmap(NULL, PAGE, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED; i++) {}
    refused_with(ENOMEM);
}

HOG(descriptors) {
    while (open("/dev/null", O_RDONLY) >= 0) {}
    report_refusal(errno == EMFILE || errno == ENFILE || errno == ENOMEM);
}

HOG(full_pipes) {
    char *bytes = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    for (;;) {
        int ends[2], first = -1;
        while (pipe2(ends, O_NONBLOCK) == 0) {
            if (first < 0) first = ends[0];
            if (write(ends[1], bytes, 16 * PAGE) < 0) refused_with(EAGAIN);
        }
        if (errno != EMFILE) refused_with(ENFILE);
        /* The limit on descriptors is one process's, so a child goes on. */
        pid_t child = fork();
        if (child < 0) refused_with(EAGAIN);
        while (child > 0) pause();
        OK(syscall(SYS_close_range, first, ~0U, 0));
    }
}

/* These two fill the file system of the cases' directory, which should be a tmpfs. */
HOG(one_large_file) {
    char *bytes = memset(map(MIB, RW, MAP_PRIVATE, -1), 1, MIB);
    for (int fd = new_file("f", ""); write(fd, bytes, MIB) > 0;) {}
    refused_with(ENOSPC);
}

HOG(many_files) {
    char name[16], bytes[4 * PAGE] = {1};
    for (int i = 0;; i++) {
        sprintf(name, "%d", i);
        int fd = open(name, O_WRONLY | O_CREAT, 0666);
        if (fd < 0 || write(fd, bytes, sizeof bytes) < 0) refused_with(ENOSPC);
        OK(close(fd));
    }
}
