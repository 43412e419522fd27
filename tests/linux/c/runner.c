/* Usage: PROGRAM DIRECTORY [TOPIC | TOPIC.CASE]...   or   PROGRAM --list
 *
 * Prints `ok`, `FAILED` or `skipped` and the name for each case. The reasons go to standard error.
 * Under qemu-user, EMULATOR must hold that program's path. */
#include "check.h"
#include <ftw.h>
#include <grp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/utsname.h>

static struct entry { char name[96]; enum kind kind; void (*run)(void); } entries[512];
static int entry_count;
static volatile pid_t running;
char **arguments;
const char *self, *emulator;
volatile int caught[65];
siginfo_t last_info;

void add_case(const char *file, const char *name, enum kind kind, void (*run)(void)) {
    CHECK(entry_count < COUNT(entries));
    struct entry *entry = &entries[entry_count++];
    const char *slash = strrchr(file, '/'), *topic = slash ? slash + 1 : file;
    if (kind != AFTER_EXEC) strncat(entry->name, topic, strcspn(topic, ".") + 1);
    strcat(entry->name, name);
    entry->kind = kind;
    entry->run = run;
}

void fail(const char *file, int line, const char *expression, const char *format, ...) {
    int error = errno;
    char detail[512];
    va_list list;
    va_start(list, format);
    vsnprintf(detail, sizeof detail, format, list);
    va_end(list);
    dprintf(2, "%s:%d: %s %s (errno %d, %s)\n", file, line, expression, detail, error, strerror(error));
    _exit(101);
}

pid_t start_child(void) {
    pid_t pid = OK(fork());
    /* A child that leaves the case's group must not outlive a failed case for long. */
    if (pid == 0) alarm(seconds_per_case);
    return pid;
}

int wait_status(pid_t pid, int options) {
    int status = -1;
    EQ(waitpid(pid, &status, options), pid);
    return status;
}

void exec_role(const char *role, char *const argv[]) {
    OK(setenv("ROLE", role, 1));
    if (!emulator) {
        execv(self, argv);
        return;
    }
    char *line[16] = {(char *)emulator, "-0", argv[0], (char *)self};
    for (int i = 1; argv[i]; i++) line[3 + i] = argv[i];
    execv(emulator, line);
}

struct pipe new_pipe(int flags) {
    int ends[2];
    OK(pipe2(ends, flags));
    return (struct pipe){ends[0], ends[1]};
}

void post(struct pipe pipe) { WRITES(pipe.w, "."); }
void await(struct pipe pipe) { EQ(read(pipe.r, &(char){0}, 1), 1); }

static char text[1 << 16];

const char *read_text(int fd) {
    text[OK(read(fd, text, sizeof text - 1))] = 0;
    return text;
}

const char *file_text(const char *path) {
    int fd = open(path, O_RDONLY);
    if (fd < 0) FAIL(path, "cannot be opened");
    long length = 0;
    for (long n; (n = OK(read(fd, text + length, sizeof text - 1 - length)));) length += n;
    text[length] = 0;
    OK(close(fd));
    return text;
}

int new_file(const char *path, const char *text) {
    int fd = OK(open(path, O_RDWR | O_CREAT | O_TRUNC, 0666));
    EQ(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

struct stat stat_of(int fd) {
    struct stat status;
    OK(syscall(SYS_fstat, fd, &status));
    return status;
}

struct stat lstat_of(const char *path) {
    struct stat status;
    if (lstat(path, &status)) FAIL(path, "has no status");
    return status;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

void remove_tree(const char *path) {
    if (nftw(path, remove_entry, 64, FTW_DEPTH | FTW_PHYS)) FAIL(path, "cannot be removed");
}

int events_of(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT | POLLRDHUP, 0};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

void wait_for(int fd, int events) { EQ(poll(&(struct pollfd){fd, events, 0}, 1, -1), 1); }

void transfer(int to, int from, long length) {
    char *sent = map(2 * length, RW, MAP_PRIVATE, -1), *received = sent + length;
    TIMES(i, length) sent[i] = i % 251;
    CHILD(writer) EQ(write(to, sent, length), length);
    OK(close(to));
    long total = 0;
    for (long n; (n = OK(read(from, received + total, length - total < 9001 ? length - total : 9001)));) total += n;
    EQ(total, length);
    EQ(memcmp(sent, received, length), 0);
    READS(from, "");
    EXITS(writer, 0);
}

char *map(long length, int protection, int flags, int fd) {
    return OK(mmap(NULL, length, protection, flags | (fd == -1 ? MAP_ANONYMOUS : 0), fd, 0));
}

static sigjmp_buf after_fault;

static void leave_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    last_info = *info;
    siglongjmp(after_fault, signal);
}

static int fault(volatile char *address, bool writes) {
    handle(SIGSEGV, leave_fault, 0);
    handle(SIGBUS, leave_fault, 0);
    last_info.si_signo = 0;
    if (!sigsetjmp(after_fault, 1)) {
        if (writes) *address = 'w';
        else (void)*address;
    }
    signal(SIGSEGV, SIG_DFL);
    signal(SIGBUS, SIG_DFL);
    return last_info.si_signo;
}

int read_fault(const void *address) { return fault((char *)address, false); }
int write_fault(void *address) { return fault(address, true); }

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    OK(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO}, NULL));
}

static void count_signal(int signal, siginfo_t *info, void *context) {
    (void)context;
    last_info = *info;
    caught[signal]++;
}

void record(int signal, int flags) { handle(signal, count_signal, flags); }

sigset_t *only(int signal) {
    static _Thread_local sigset_t set;
    sigemptyset(&set);
    if (signal) sigaddset(&set, signal);
    return &set;
}

void block(int signal) { OK(sigprocmask(SIG_BLOCK, only(signal), NULL)); }
void unblock(int signal) { OK(sigprocmask(SIG_UNBLOCK, only(signal), NULL)); }

bool is_blocked(int signal) {
    sigset_t set;
    OK(sigprocmask(SIG_BLOCK, NULL, &set));
    return sigismember(&set, signal);
}

bool is_pending(int signal) {
    sigset_t set;
    OK(sigpending(&set));
    return sigismember(&set, signal);
}

void start_ticks(void) { OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL)); }

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    EQ(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

void *join(pthread_t thread) {
    void *result;
    EQ(pthread_join(thread, &result), 0);
    return result;
}

long clock_now(clockid_t clock) {
    struct timespec time;
    OK(clock_gettime(clock, &time));
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

void become_nobody(void) {
    OK(setgroups(0, NULL));
    OK(setgid(NOBODY));
    OK(setuid(NOBODY));
}

/* Both must hold, so that no mistake runs a dangerous case on a real system. */
static bool is_on_server(void) {
    struct utsname system;
    return getenv("REL4_LINUX_TESTS") && !emulator && uname(&system) == 0 && strstr(system.release, "rel4");
}

static void end_case(int signal) {
    static const char message[] = "the case is out of time\n";
    (void)signal, (void)!write(2, message, sizeof message - 1);
    if (running > 0) kill(-running, SIGKILL);
}

static bool passes(const struct entry *entry) {
    char directory[] = "case-XXXXXX";
    CHECK(mkdtemp(directory));
    pid_t pid = OK(fork());
    if (pid == 0) {
        OK(setpgid(0, 0));
        OK(chmod(directory, 0755));
        OK(chdir(directory));
        /* An ignored signal is inherited from whatever started this program. */
        for (int number = 1; number < 32; number++) signal(number, SIG_DFL);
        entry->run();
        _exit(0);
    }
    running = pid;
    alarm(seconds_per_case);
    int status = -1;
    /* As process 1, this program also gets the orphans. */
    for (pid_t ended; (ended = wait(&status)) != pid;) CHECK(ended > 0 || errno == EINTR);
    alarm(0);
    kill(-pid, SIGKILL);
    if (WIFSIGNALED(status)) dprintf(2, "%s died of signal %d\n", entry->name, WTERMSIG(status));
    remove_tree(directory);
    return status == 0;
}

static bool matches(const struct entry *entry, const char *choice) {
    size_t length = strlen(choice);
    return !strncmp(entry->name, choice, length) && (!entry->name[length] || entry->name[length] == '.');
}

static _Noreturn void refuse(const char *reason, const char *subject) {
    dprintf(2, "%s%s\n", reason, subject);
    exit(2);
}

int main(int count, char **argv) {
    arguments = argv;
    emulator = getenv("EMULATOR");
    bool on_server = is_on_server();
    if (needs_server && !on_server) refuse("this program runs only on rel4-linux, from its tests", "");
    const char *role = getenv("ROLE");
    if (role) {
        TIMES(i, entry_count) if (entries[i].kind == AFTER_EXEC && matches(&entries[i], role)) entries[i].run(), exit(0);
        refuse("no such role: ", role);
    }
    if (count < 2) refuse("arguments: DIRECTORY [TOPIC | TOPIC.CASE]..., or --list", "");
    if (!strcmp(argv[1], "--list")) {
        TIMES(i, entry_count) if (entries[i].kind != AFTER_EXEC)
            printf("%s %s\n", entries[i].kind == PORTABLE ? "portable" : "server", entries[i].name);
        return 0;
    }
    bool chosen[COUNT(entries)] = {0};
    for (char **choice = argv + 2; *choice; choice++) {
        bool found = false;
        TIMES(i, entry_count) if (matches(&entries[i], *choice)) found = chosen[i] = true;
        if (!found) refuse("no such case: ", *choice);
    }
    static char path[PATH_MAX];
    CHECK(self = realpath(argv[0], path));
    if (chdir(argv[1])) refuse("cannot enter ", argv[1]);
    umask(022);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGALRM, end_case);
    int failures = 0;
    TIMES(i, entry_count) {
        const struct entry *entry = &entries[i];
        if (entry->kind == AFTER_EXEC || (count > 2 && !chosen[i])) continue;
        bool runs = entry->kind == PORTABLE || on_server, failed = runs && !passes(entry);
        failures += failed;
        dprintf(1, "%s %s\n", failed ? "FAILED" : runs ? "ok" : "skipped", entry->name);
    }
    return failures > 0;
}
