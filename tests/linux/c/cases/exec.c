/* execve, scripts, and what a new program starts with. */
#include "../check.h"
#include <elf.h>
#include <spawn.h>
#include <sys/auxv.h>

ROLE(print_arguments) { for (char **word = arguments; *word; word++) printf("[%s]", *word); }

static void print_to(const char *path) { OK(dup2(new_file(path, ""), 1)); }

static void make_program(const char *path, const char *text) {
    OK(close(new_file(path, text)));
    OK(chmod(path, 0755));
}

CASE(arguments) {
    CHILD(child) print_to("out"), exec_role("print_arguments", (char *[]){"name", "", "a b", "\xff", NULL});
    EXITS(child, 0);
    HOLDS("out", "[name][][a b][\xff]");
}

ROLE(check_lengths) {
    EQ(strlen(arguments[1]), 100000);
    EQ(strlen(getenv("LONG") ?: ""), 100000);
    _exit(5);
}

CASE(long_arguments) {
    char *text = memset(map(MIB, RW, MAP_PRIVATE, -1), 'x', 200000);
    exec_role("check_lengths", (char *[]){"name", text, NULL});
    EQ(errno, E2BIG);
    text[100000] = 0;
    OK(setenv("LONG", text, 1));
    CHILD(child) exec_role("check_lengths", (char *[]){"name", text, NULL});
    EXITS(child, 5);
}

ROLE(check_inheritance) {
    EQ(getpid(), atoi(arguments[1]));
    READS(20, "cdef");
    FAILS(fcntl(21, F_GETFD), EBADF);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    EQ(umask(0), 077);
    CHECK(alarm(0) > 0);
    stack_t stack;
    OK(sigaltstack(NULL, &stack));
    EQ(stack.ss_flags, SS_DISABLE);
    HOLDS("f", "abcdef");
    _exit(5);
}

CASE(what_survives) {
    CHILD(child) {
        int fd = new_file("f", "abcdef");
        OK(lseek(fd, 2, SEEK_SET)), OK(dup2(fd, 20)), OK(dup3(fd, 21, O_CLOEXEC));
        record(SIGUSR1, 0);
        signal(SIGUSR2, SIG_IGN);
        OK(sigaltstack(&(stack_t){.ss_sp = map(MIB, RW, MAP_PRIVATE, -1), .ss_size = MIB}, NULL));
        umask(077);
        char pid[16];
        sprintf(pid, "%d", getpid());
        exec_role("check_inheritance", (char *[]){"name", pid, NULL});
    }
    EXITS(child, 5);
}

ROLE(check_mask) { _exit(is_blocked(SIGUSR1) + 2 * is_pending(SIGUSR1)); }

/* qemu-user keeps the mask and pending signals in its own memory. */
SERVER_CASE(the_mask_and_pending_signals_survive) {
    CHILD(child) block(SIGUSR1), raise(SIGUSR1), exec_role("check_mask", (char *[]){"name", NULL});
    EXITS(child, 3);
}

CASE(errors) {
    char *argv[] = {"name", NULL};
    int kept = OK(open(".", O_RDONLY | O_CLOEXEC));
    OK(close(new_file("plain", "text")));
    make_program("junk", "neither a script nor a program\n");
    make_program("empty", "");
    make_program("short", "\177ELF\2\1\1");
    make_program("lost", "#!./missing\n");
    make_program("blank", "#!\n");
    make_program("loop", "#!./loop\n");
    FAILS(execv("missing", argv), ENOENT);
    FAILS(execv("plain", argv), EACCES);
    FAILS(execv("plain/x", argv), ENOTDIR);
    FAILS(execv(".", argv), EACCES);
    FAILS(execv("junk", argv), ENOEXEC);
    FAILS(execv("empty", argv), ENOEXEC);
    FAILS(execv("short", argv), ENOEXEC);
    FAILS(execv("lost", argv), ENOENT);
    FAILS(execv("blank", argv), ENOEXEC);
    FAILS(execv("loop", argv), ELOOP);
    EQ(fcntl(kept, F_GETFD), FD_CLOEXEC);
}

CASE(scripts) {
    char text[2 * PATH_MAX];
    sprintf(text, "#! %s %s\nignored\n", emulator ?: "", self);
    make_program("inner", text);
    make_program("outer", "#!./inner  one  word \n");
    OK(setenv("ROLE", "print_arguments", 1));
    CHILD(child) print_to("out"), execl("./outer", "dropped", "last", NULL);
    EXITS(child, 0);
    sprintf(text, "[%s][./inner][one  word][./outer][last]", self);
    HOLDS("out", text);
}

static void *exec_from_here(void *pid) {
    exec_role("check_leader", (char *[]){"name", pid, NULL});
    FAIL("exec", "failed");
}

static void *spin(void *unused) { for (;;) __asm__ volatile(""); return unused; }

ROLE(check_leader) {
    EQ(getpid(), atoi(arguments[1]));
    EQ(syscall(SYS_gettid), getpid());
    /* The process ends with this thread only if the old ones are gone. */
    syscall(SYS_exit, 5);
}

CASE(from_a_thread) {
    CHILD(child) {
        char pid[16];
        sprintf(pid, "%d", getpid());
        start_thread(spin, NULL);
        join(start_thread(exec_from_here, pid));
    }
    EXITS(child, 5);
}

CASE(spawn) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, "out", O_WRONLY | O_CREAT, 0600);
    OK(setenv("ROLE", "print_arguments", 1));
    char *line[] = {(char *)emulator, (char *)self, "spawned", NULL}, **argv = line + !emulator;
    pid_t child;
    EQ(posix_spawn(&child, argv[0], &actions, NULL, argv, environ), 0);
    EXITS(child, 0);
    CHECK(strstr(file_text("out"), "][spawned]"));
}

/* qemu-user cannot execute a RISC-V program, and its vfork shares no memory. */
SERVER_CASE(through_proc_and_a_failed_spawn) {
    pid_t none;
    EQ(posix_spawn(&none, "missing", NULL, NULL, (char *[]){"name", NULL}, environ), ENOENT);
    OK(setenv("ROLE", "print_arguments", 1));
    CHILD(child) print_to("out"), execl("/proc/self/exe", "applet", NULL);
    EXITS(child, 0);
    HOLDS("out", "[applet]");
}

CASE(auxiliary_vector) {
    extern const Elf64_Ehdr __ehdr_start;
    EQ(getauxval(AT_PAGESZ), PAGE);
    EQ(getauxval(AT_CLKTCK), 100);
    EQ(getauxval(AT_PHDR), (uintptr_t)&__ehdr_start + __ehdr_start.e_phoff);
    EQ(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    EQ(getauxval(AT_UID), getuid());
    EQ(getauxval(AT_SECURE), 0);
    for (const char *letter = "imafdc"; *letter; letter++) CHECK(getauxval(AT_HWCAP) >> (*letter - 'a') & 1);
    CHECK(memcmp((void *)getauxval(AT_RANDOM), (char[16]){0}, 16));
    SAME(strrchr((char *)getauxval(AT_EXECFN), '/'), strrchr(self, '/'));
}
