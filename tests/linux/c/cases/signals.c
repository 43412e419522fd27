/* Sending, blocking and handling signals. */
#include "../check.h"
#include <fenv.h>
#include <sched.h>
#include <ucontext.h>

#define UNUSED __attribute__((unused))
#define HANDLER(name) static void name(UNUSED int signal, UNUSED siginfo_t *info, UNUSED void *context)
/* The pc, then x1 to x31. */
#define REGISTERS (((ucontext_t *)context)->uc_mcontext.__gregs)

static volatile long seen[8], seen_count;

CASE(siginfo_of_kill_tkill_and_sigqueue) {
    record(SIGUSR1, 0);
    OK(kill(getpid(), SIGUSR1));
    CHECK(last_info.si_signo == SIGUSR1 && last_info.si_code == SI_USER);
    CHECK(last_info.si_pid == getpid() && last_info.si_uid == getuid());
    OK(syscall(SYS_tkill, getpid(), SIGUSR1));
    EQ(last_info.si_code, SI_TKILL);
    OK(syscall(SYS_tgkill, getpid(), getpid(), SIGUSR1));
    OK(sigqueue(getpid(), SIGUSR1, (union sigval){.sival_int = 77}));
    CHECK(last_info.si_code == SI_QUEUE && last_info.si_value.sival_int == 77);
    EQ(caught[SIGUSR1], 4);
}

CASE(errors) {
    struct sigaction action = {.sa_handler = SIG_IGN};
    FAILS(sigaction(SIGKILL, &action, NULL), EINVAL);
    FAILS(sigaction(SIGSTOP, &action, NULL), EINVAL);
    FAILS(syscall(SYS_rt_sigaction, 65, NULL, &action, 8), EINVAL);
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, NULL, &action, 4), EINVAL);
    FAILS(syscall(SYS_rt_sigprocmask, 3, only(SIGUSR1), NULL, 8), EINVAL);
    FAILS(kill(getpid(), 65), EINVAL);
    FAILS(syscall(SYS_tkill, 0, 0), EINVAL);
    FAILS(syscall(SYS_tgkill, getppid(), getpid(), 0), ESRCH);
}

/* qemu-user reports the mask as it was given. */
SERVER_CASE(kill_and_stop_cannot_be_blocked) {
    block(SIGKILL);
    block(SIGSTOP);
    CHECK(!is_blocked(SIGKILL) && !is_blocked(SIGSTOP));
}

CASE(default_actions) {
    int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR2, SIGALRM, SIGTERM}, ignored[] = {SIGCHLD, SIGURG, SIGWINCH, SIGCONT};
    TIMES(i, COUNT(ignored)) OK(raise(ignored[i]));
    TIMES(i, COUNT(fatal)) {
        CHILD(child) raise(fatal[i]);
        DIES(child, fatal[i]);
    }
}

CASE(blocked_signals_merge_and_can_be_discarded) {
    record(SIGUSR1, 0);
    block(SIGUSR1);
    TIMES(i, 3) OK(kill(getpid(), SIGUSR1));
    CHECK(is_pending(SIGUSR1) && !caught[SIGUSR1]);
    unblock(SIGUSR1);
    CHECK(!is_pending(SIGUSR1) && caught[SIGUSR1] == 1);
    block(SIGUSR1);
    raise(SIGUSR1);
    signal(SIGUSR1, SIG_IGN);
    CHECK(!is_pending(SIGUSR1));
}

HANDLER(note_value) { seen[seen_count++] = info->si_value.sival_int; }

CASE(real_time_signals_queue_in_order) {
    int low = SIGRTMIN + 2, high = low + 1;
    handle(low, note_value, 0);
    block(low);
    block(high);
    TIMES(i, 5) OK(sigqueue(getpid(), low, (union sigval){.sival_int = i}));
    unblock(low);
    EQ(seen_count, 5);
    TIMES(i, 5) EQ(seen[i], i);
    block(low);
    OK(kill(getpid(), high)), OK(kill(getpid(), low));
    sigset_t both = *only(low);
    sigaddset(&both, high);
    EQ(sigwaitinfo(&both, NULL), low);
    EQ(sigwaitinfo(&both, NULL), high);
}

HANDLER(note_mask) { seen[0] = is_blocked(SIGUSR1) + 2 * is_blocked(SIGUSR2), block(SIGHUP); }

/* qemu-user 7 reads sa_mask from the wrong place. */
SERVER_CASE(the_mask_of_an_action) {
    struct sigaction action = {.sa_sigaction = note_mask, .sa_flags = SA_SIGINFO, .sa_mask = *only(SIGUSR2)}, old;
    OK(sigaction(SIGUSR1, &action, NULL));
    OK(kill(getpid(), SIGUSR1));
    CHECK(seen[0] == 3 && !is_blocked(SIGUSR2));
    OK(sigaction(SIGUSR1, NULL, &old));
    CHECK(old.sa_sigaction == note_mask && old.sa_flags & SA_SIGINFO && sigismember(&old.sa_mask, SIGUSR2));
}

CASE(the_mask_in_a_handler) {
    handle(SIGUSR1, note_mask, 0);
    OK(kill(getpid(), SIGUSR1));
    CHECK(seen[0] & 1 && !is_blocked(SIGUSR1) && !is_blocked(SIGHUP));
    handle(SIGUSR1, note_mask, SA_NODEFER | SA_RESETHAND);
    OK(kill(getpid(), SIGUSR1));
    EQ(seen[0] & 1, 0);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
}

#define EACH_FLOAT(text) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" text "\n.endr\n"
#define FLOATS "f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7", "f8", "f9", "f10", "f11", "f12", "f13", "f14", "f15", "f16", \
    "f17", "f18", "f19", "f20", "f21", "f22", "f23", "f24", "f25", "f26", "f27", "f28", "f29", "f30", "f31"

/* Makes a syscall with a pattern in the FPU, and checks that the pattern is there afterwards. */
static long call_with_floats(long number, long first, long second) {
    long before[32], after[32], status = 0x45;
    TIMES(i, 32) before[i] = 0x4000000100000001 + i, after[i] = 0;
    register long a0 __asm__("a0") = first, a1 __asm__("a1") = second, a7 __asm__("a7") = number;
    __asm__ volatile(EACH_FLOAT("fld f\\n, 8*\\n(%3)") "fscsr %1\n ecall\n fscsr %1, zero\n" EACH_FLOAT("fsd f\\n, 8*\\n(%4)")
                     : "+r"(a0), "+r"(status) : "r"(a1), "r"(before), "r"(after), "r"(a7) : "memory", FLOATS);
    long result = a0;
    TIMES(i, 32) EQ(after[i], before[i]);
    EQ(status, 0x45);
    return result;
}

HANDLER(spoil_floats) {
    seen[0] = ((ucontext_t *)context)->uc_mcontext.__fpregs.__d.__f[31];
    seen[1] = ((ucontext_t *)context)->uc_mcontext.__fpregs.__d.__fcsr;
    __asm__ volatile(EACH_FLOAT("fmv.d.x f\\n, zero") "fscsr zero" ::: FLOATS);
}

CASE(floats_survive_a_handler) {
    handle(SIGUSR1, spoil_floats, 0);
    EQ(call_with_floats(SYS_kill, getpid(), SIGUSR1), 0);
    EQ(seen[0], 0x4000000100000001 + 31);
    EQ(seen[1], 0x45);
}

CASE(floats_survive_fork) {
    pid_t child = call_with_floats(SYS_clone, SIGCHLD, 0);
    if (child == 0) _exit(3);
    EXITS(child, 3);
}

#define TEMPORARIES ".irp r,ra,t0,t1,t2,t3,t4,t5,t6,a0,a1,a2,a3,a4,a5,a6,a7\n"

CASE(registers_survive_interrupting_a_loop) {
    record(SIGALRM, 0);
    start_ticks();
    long value = 1000, sum = 0, ticks;
    __asm__ volatile(TEMPORARIES "addi %0, %0, 1\n mv \\r, %0\n.endr\n"
                     "1: lw %2, (%3)\n addi %2, %2, -3\n bltz %2, 1b\n" TEMPORARIES "slli %1, %1, 1\n add %1, %1, \\r\n.endr"
                     : "+r"(value), "+r"(sum), "=&r"(ticks) : "r"(&caught[SIGALRM])
                     : "ra", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7");
    long expected = 0;
    TIMES(i, 16) expected = 2 * expected + 1001 + i;
    EQ(sum, expected);
}

HANDLER(skip_instruction) {
    last_info = *info;
    seen[0] = REGISTERS[0];
    REGISTERS[0] += 4;
    REGISTERS[10] += 41;
    sigaddset(&((ucontext_t *)context)->uc_sigmask, SIGUSR2);
}

#define SKIPS(instruction) ({ register long a0 __asm__("a0") = 1; long pc; \
    __asm__ volatile(".option push\n.option norvc\n lla %1, 1f\n1: " instruction "\n.option pop" : "+r"(a0), "=r"(pc) :: "memory"); \
    EQ(a0, 42); EQ(seen[0], pc); })

CASE(a_handler_changes_the_context) {
    handle(SIGILL, skip_instruction, 0);
    handle(SIGTRAP, skip_instruction, 0);
    handle(SIGSEGV, skip_instruction, 0);
    SKIPS("unimp");
    CHECK(last_info.si_signo == SIGILL && last_info.si_code == ILL_ILLOPC && (long)last_info.si_addr == seen[0]);
    CHECK(is_blocked(SIGUSR2));
    SKIPS("ebreak");
    CHECK(last_info.si_signo == SIGTRAP && last_info.si_code == TRAP_BRKPT);
    SKIPS("ld zero, 16(zero)");
    CHECK(last_info.si_signo == SIGSEGV && last_info.si_code == SEGV_MAPERR && (long)last_info.si_addr == 16);
}

HANDLER(allow_access) { seen_count++, mprotect((void *)((long)info->si_addr & -PAGE), PAGE, RW); }

CASE(a_faulting_access_is_repeated) {
    volatile char *pages = map(3 * PAGE, PROT_NONE, MAP_PRIVATE, -1);
    handle(SIGSEGV, allow_access, 0);
    TIMES(i, 6) pages[i * PAGE / 2] = i;
    TIMES(i, 6) EQ(pages[i * PAGE / 2], i);
    EQ(seen_count, 3);
}

CASE(a_blocked_or_ignored_fault_kills) {
    char *volatile page = map(PAGE, PROT_NONE, MAP_PRIVATE, -1);
    CHILD(blocked) record(SIGSEGV, 0), block(SIGSEGV), *(volatile char *)page = 1;
    DIES(blocked, SIGSEGV);
    CHILD(ignored) {
        signal(SIGILL, SIG_IGN);
        __asm__ volatile("unimp");
    }
    DIES(ignored, SIGILL);
}

/* qemu-user 7 repeats the instruction. */
SERVER_CASE(delivery_on_a_bad_stack_kills) {
    record(SIGILL, 0);
    CHILD(child) __asm__ volatile("li sp, 4096\n unimp");
    DIES(child, SIGSEGV);
}

CASE(sigreturn_on_a_bad_stack_kills) {
    CHILD(child) __asm__ volatile("li sp, 4096\n li a7, 139\n ecall");
    DIES(child, SIGSEGV);
}

HANDLER(note_stack) {
    stack_t stack;
    OK(sigaltstack(NULL, &stack));
    seen[0] = (long)__builtin_frame_address(0);
    seen[1] = stack.ss_flags;
    if (stack.ss_flags) FAILS(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), EPERM);
}

CASE(alternate_stack) {
    char *memory = map(16 * PAGE, RW, MAP_PRIVATE, -1);
    FAILS(syscall(SYS_sigaltstack, &(stack_t){.ss_sp = memory, .ss_size = 100}, NULL), ENOMEM);
    FAILS(syscall(SYS_sigaltstack, &(stack_t){.ss_sp = memory, .ss_flags = 64, .ss_size = 16 * PAGE}, NULL), EINVAL);
    OK(sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = 16 * PAGE - 3}, NULL));
    TIMES(on, 2) {
        handle(SIGUSR1, note_stack, on ? SA_ONSTACK : 0);
        raise(SIGUSR1);
        EQ((uintptr_t)seen[0] - (uintptr_t)memory < 16 * PAGE, on);
        EQ(seen[0] % 16, 0);
        EQ(seen[1], on ? SS_ONSTACK : 0);
    }
}

HANDLER(exit_with_signal) { _exit(signal); }

CASE(stack_overflow_is_caught_on_the_alternate_stack) {
    CHILD(child) {
        OK(sigaltstack(&(stack_t){.ss_sp = map(16 * PAGE, RW, MAP_PRIVATE, -1), .ss_size = 16 * PAGE}, NULL));
        handle(SIGSEGV, exit_with_signal, SA_ONSTACK);
        __asm__ volatile("1: addi sp, sp, -2048\n sd zero, (sp)\n j 1b");
    }
    EXITS(child, SIGSEGV);
}

CASE(calls_are_interrupted) {
    struct pipe idle = new_pipe(0);
    CHILD(child) pause();
    record(SIGALRM, 0);
    start_ticks();
    FAILS(read(idle.r, &(char){0}, 1), EINTR);
    FAILS(waitpid(child, NULL, 0), EINTR);
    FAILS(pause(), EINTR);
    long written;
    while ((written = write(idle.w, map(2 * MIB, PROT_READ, MAP_PRIVATE, -1), 2 * MIB)) < 0) EQ(errno, EINTR);
    CHECK(written > 0 && written < 2 * MIB);
    FAILS(write(idle.w, map(PAGE, RW, MAP_PRIVATE, -1), PAGE), EINTR);
}

static struct pipe late;
HANDLER(post_on_third_tick) { if (++seen_count == 3) post(late); }

CASE(sa_restart) {
    late = new_pipe(0);
    handle(SIGALRM, post_on_third_tick, SA_RESTART);
    start_ticks();
    await(late);
    CHILD(child) await(late);
    seen_count = 0;
    EXITS(child, 0);
    /* These never restart after a handler. */
    FAILS(poll(NULL, 0, -1), EINTR);
    struct timespec left = {0};
    FAILS(nanosleep(MILLISECONDS(100000), &left), EINTR);
    CHECK(left.tv_sec > 50 && left.tv_sec <= 100);
}

CASE(an_ignored_signal_interrupts_nothing) {
    signal(SIGALRM, SIG_IGN);
    start_ticks();
    TAKES_AT_LEAST(35, OK(nanosleep(MILLISECONDS(35), NULL)));
}

CASE(suspend) {
    record(SIGUSR1, 0);
    block(SIGUSR1);
    raise(SIGUSR1);
    FAILS(sigsuspend(only(0)), EINTR);
    CHILD(child) kill(getppid(), SIGUSR1);
    FAILS(sigsuspend(only(0)), EINTR);
    CHECK(caught[SIGUSR1] == 2 && last_info.si_pid == child && is_blocked(SIGUSR1));
}

CASE(timed_wait) {
    siginfo_t info;
    block(SIGUSR1);
    FAILS(sigtimedwait(only(SIGUSR1), &info, MILLISECONDS(0)), EAGAIN);
    TAKES_AT_LEAST(10, FAILS(sigtimedwait(only(SIGUSR1), &info, MILLISECONDS(10)), EAGAIN));
    CHILD(child) kill(getppid(), SIGUSR1);
    EQ(sigtimedwait(only(SIGUSR1), &info, NULL), SIGUSR1);
    CHECK(info.si_pid == child && !is_pending(SIGUSR1));
}

CASE(sigchld) {
    record(SIGCHLD, 0);
    block(SIGCHLD);
    struct pipe go = new_pipe(0);
    CHILD(child) await(go), _exit(12);
    int codes[] = {CLD_STOPPED, CLD_CONTINUED, CLD_EXITED}, statuses[] = {SIGSTOP, SIGCONT, 12};
    TIMES(i, 3) {
        if (i < 2) OK(kill(child, statuses[i]));
        else post(go);
        FAILS(sigsuspend(only(0)), EINTR);
        EQ(last_info.si_code, codes[i]);
        CHECK(last_info.si_pid == child && last_info.si_status == statuses[i]);
    }
    EXITS(child, 12);
}

HANDLER(note_thread) { seen[0] = syscall(SYS_gettid); }

static void *spin_until_signalled(void *unused) {
    CHECK(is_blocked(SIGUSR1));
    unblock(SIGUSR1);
    seen[1] = 1;
    while (!seen[0]) {}
    EQ(seen[0], syscall(SYS_gettid));
    return unused;
}

CASE(a_signal_finds_the_spinning_thread) {
    handle(SIGUSR1, note_thread, 0);
    block(SIGUSR1);
    TIMES(directed, 2) {
        seen[0] = seen[1] = 0;
        pthread_t thread = start_thread(spin_until_signalled, NULL);
        while (!seen[1]) sched_yield();
        EQ(directed ? pthread_kill(thread, SIGUSR1) : kill(getpid(), SIGUSR1), 0);
        join(thread);
    }
}
