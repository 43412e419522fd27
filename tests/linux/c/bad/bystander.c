/* The judge of this folder's program, which misbehaves in ways that would harm a real system. */
#include "bystander.h"
#include <sys/sysinfo.h>

const unsigned seconds_per_case = 120;
const bool needs_server = true;

/* What the server may keep after its first round of abuse, and after a further one. */
#define FIRST_SLACK (32 * MIB)
#define SLACK MIB

pid_t bystander;

static void stand_by(struct pipe questions, struct pipe answers) {
    long *words = (long *)map(16 * PAGE, RW, MAP_PRIVATE, -1), count = 16 * PAGE / sizeof *words;
    TIMES(i, count) words[i] = ~i;
    int kept = new_file("kept", "kept");
    for (;;) {
        await(questions);
        TIMES(i, count) EQ(words[i], ~i);
        CHILD(child) {
            memset(map(MIB, RW, MAP_PRIVATE, -1), 1, MIB);
            new_file("new", "new");
            post(new_pipe(0));
        }
        EXITS(child, 0);
        HOLDS("new", "new");
        OK(lseek(kept, 0, SEEK_SET));
        READS(kept, "kept");
        post(answers);
    }
}

static long free_memory(void) {
    struct sysinfo info;
    OK(sysinfo(&info));
    return info.freeram * info.mem_unit;
}

/* The server may free memory some time after its owner has gone. */
static long settled_memory(long at_least) {
    long now = free_memory();
    TIMES(i, 200) {
        long earlier = now;
        nanosleep(MILLISECONDS(100), NULL);
        now = free_memory();
        if (now >= at_least && now <= earlier) return now;
    }
    FAIL("free memory", "is %ld KiB, not at least %ld KiB", now >> 10, at_least >> 10);
}

void check_harmless(void (*abuse)(bool is_warm_up)) {
    struct pipe questions = new_pipe(0), answers = new_pipe(0);
    CHILD(pid) stand_by(questions, answers);
    bystander = pid;
    OK(close(questions.r)), OK(close(answers.w));
    post(questions), await(answers);
    long available = settled_memory(0);
    TIMES(round, 2) {
        CHILD(abuser) {
            OK(close(questions.w)), OK(close(answers.r));
            abuse(round == 0);
        }
        EXITS(abuser, 0);
        available = settled_memory(available - (round == 0 ? FIRST_SLACK : SLACK));
        post(questions), await(answers);
    }
}
