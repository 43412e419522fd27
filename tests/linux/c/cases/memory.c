/* Mappings, the heap and the stack. */
#include "../check.h"
#include <sys/shm.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Its pages are filled with 'a', 'b' and so on. */
static int lettered_file(int pages) {
    int fd = new_file("f", "");
    char page[PAGE];
    TIMES(i, pages) EQ(write(fd, memset(page, 'a' + i, PAGE), PAGE), PAGE);
    return fd;
}

static char byte_at(int fd, long offset) {
    char byte = 0;
    EQ(pread(fd, &byte, 1, offset), 1);
    return byte;
}

CASE(reservations_are_lazy) {
    char *reserved = map(4096 * MIB, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
    EQ(read_fault(reserved + 100 * MIB), SIGSEGV);
    OK(mprotect(reserved + 128 * MIB, 128 * MIB, RW));
    TIMES(i, 16) reserved[128 * MIB + i * 8 * MIB] += i;
    CHILD(child) TIMES(i, 16) EQ(reserved[128 * MIB + i * 8 * MIB], i);
    EXITS(child, 0);
    OK(munmap(reserved, 4096 * MIB));
    TIMES(i, 8) map(128 * MIB, RW, MAP_PRIVATE | MAP_NORESERVE, -1)[i * MIB] = 1;
}

CASE(errors) {
    int fd = lettered_file(1), reader = OK(open("f", O_RDONLY)), writer = OK(open("f", O_WRONLY));
    char *page = map(PAGE, RW, MAP_PRIVATE, -1);
    FAILS(mmap(NULL, 0, RW, ANONYMOUS, -1, 0), EINVAL);
    FAILS(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(mmap(NULL, 1L << 62, RW, ANONYMOUS, -1, 0), ENOMEM);
    FAILS(mmap(page + 1, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
    FAILS(syscall(SYS_mmap, NULL, PAGE, RW, MAP_PRIVATE, fd, 1), EINVAL);
    FAILS(mmap(NULL, PAGE, RW, MAP_PRIVATE, 99, 0), EBADF);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, writer, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, new_pipe(0).r, 0), ENODEV);
    FAILS(mprotect(map(PAGE, PROT_READ, MAP_SHARED, reader), PAGE, RW), EACCES);
    FAILS(syscall(SYS_mprotect, page + 1, PAGE, RW), EINVAL);
    FAILS(munmap(page + 1, PAGE), EINVAL);
    FAILS(munmap(page, 0), EINVAL);
    FAILS(msync(page + 1, PAGE, MS_SYNC), EINVAL);
    FAILS(msync(page, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    TIMES(i, 2) OK(munmap(page, PAGE));
    FAILS(mprotect(page, PAGE, RW), ENOMEM);
    FAILS(msync(page, PAGE, MS_SYNC), ENOMEM);
}

CASE(unmapping_and_replacing_a_part) {
    char *pages = memset(map(5 * PAGE, RW, MAP_PRIVATE, -1), 'x', 5 * PAGE);
    OK(munmap(pages + PAGE, 1));
    EQ(read_fault(pages + 2 * PAGE - 1), SIGSEGV);
    CHECK(last_info.si_code == SEGV_MAPERR && last_info.si_addr == pages + 2 * PAGE - 1);
    EQ(mmap(pages + 3 * PAGE, PAGE, RW, ANONYMOUS | MAP_FIXED, -1, 0), pages + 3 * PAGE);
    EQ(mmap(pages + PAGE, PAGE, RW, ANONYMOUS, -1, 0), pages + PAGE);
    CHECK(OK(mmap(pages, PAGE, RW, ANONYMOUS, -1, 0)) != pages);
    TIMES(i, 5) EQ(pages[i * PAGE], i % 2 ? 0 : 'x');
}

/* qemu-user 7 ignores the flag, and checks no advice. */
SERVER_CASE(fixed_noreplace_and_bad_advice) {
    char *page = map(PAGE, RW, MAP_PRIVATE, -1);
    FAILS(mmap(page, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    FAILS(madvise(page, PAGE, 999), EINVAL);
    OK(munmap(page, PAGE));
    FAILS(madvise(page, PAGE, MADV_DONTNEED), ENOMEM);
    EQ(mmap(page, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), page);
}

CASE(protection) {
    char *pages = memset(map(3 * PAGE, RW, MAP_PRIVATE, -1), 'x', 3 * PAGE), *middle = pages + PAGE;
    OK(mprotect(middle, PAGE, PROT_READ));
    CHECK(!write_fault(middle - 1) && !write_fault(middle + PAGE) && !read_fault(middle));
    CHECK(write_fault(middle) == SIGSEGV && last_info.si_code == SEGV_ACCERR);
    OK(mprotect(middle, PAGE, PROT_NONE));
    CHECK(read_fault(middle) == SIGSEGV && last_info.si_code == SEGV_ACCERR);
    CHILD(child) {
        EQ(read_fault(middle), SIGSEGV);
        OK(mprotect(pages, 3 * PAGE, RW));
        EQ((*middle)++, 'x');
    }
    EXITS(child, 0);
    OK(mprotect(pages, 3 * PAGE, RW));
    EQ(*middle, 'x');
    EQ(write_fault((void *)"constant"), SIGSEGV);
    EQ(write_fault((void *)byte_at), SIGSEGV);
    EQ(read_fault((void *)0xffffffc080200000), SIGSEGV);
}

CASE(shared_anonymous_memory) {
    char *pages = map(4 * PAGE, RW, MAP_SHARED, -1);
    pages[0] = 1;
    CHILD(child) pages[0]++, pages[3 * PAGE] = 9;
    EXITS(child, 0);
    OK(madvise(pages, 4 * PAGE, MADV_DONTNEED));
    OK(munmap(pages + PAGE, PAGE));
    CHECK(pages[0] == 2 && pages[3 * PAGE] == 9);
}

CASE(private_file) {
    int fd = lettered_file(4);
    char *pages = OK(mmap(NULL, 3 * PAGE, RW, MAP_PRIVATE, OK(open("f", O_RDONLY)), PAGE));
    CHECK(pages[0] == 'b' && pages[3 * PAGE - 1] == 'd');
    pages[PAGE] = 'X';
    CHECK(pages[PAGE + 1] == 'c' && byte_at(fd, 2 * PAGE) == 'c');
    EQ(map(4 * PAGE, PROT_READ, MAP_PRIVATE, fd)[2 * PAGE], 'c');
    OK(munmap(pages, PAGE));
    CHECK(pages[PAGE] == 'X' && pages[2 * PAGE] == 'd');
}

CASE(shared_file_agrees_with_read_and_write) {
    int fd = lettered_file(3);
    volatile char *one = map(3 * PAGE, RW, MAP_SHARED, fd), *two = map(3 * PAGE, PROT_READ, MAP_SHARED, OK(open("f", O_RDONLY)));
    CHECK(one[5] == 'a' && two[5] == 'a');
    one[5] = 'M';
    CHECK(two[5] == 'M' && byte_at(fd, 5) == 'M');
    EQ(pwrite(fd, "WW", 2, PAGE - 1), 2);
    CHECK(one[PAGE - 1] == 'W' && two[PAGE] == 'W');
    OK(msync((void *)one, 3 * PAGE, MS_SYNC));
    one[5] = 'N';
    CHILD(child) one[2 * PAGE] = 'C';
    EXITS(child, 0);
    EQ(pwrite(fd, (void *)(two + 2 * PAGE), 1, 6), 1);
    OK(close(fd)), OK(munmap((void *)one, 3 * PAGE)), OK(munmap((void *)two, 3 * PAGE));
    fd = OK(open("f", O_RDONLY));
    CHECK(byte_at(fd, 5) == 'N' && byte_at(fd, 6) == 'C' && byte_at(fd, 2 * PAGE) == 'C');
}

CASE(a_mapping_outlives_its_file) {
    int fd = lettered_file(2);
    char *pages = map(2 * PAGE, RW, MAP_SHARED, fd);
    OK(close(fd)), OK(unlink("f"));
    new_file("g", "another");
    CHECK(pages[0] == 'a' && pages[PAGE] == 'b');
}

CASE(past_the_end_of_a_file) {
    int fd = lettered_file(2);
    char *shared = map(3 * PAGE, RW, MAP_SHARED, fd), *private = map(3 * PAGE, RW, MAP_PRIVATE, fd);
    EQ(read_fault(shared + 2 * PAGE), SIGBUS);
    CHECK(last_info.si_code == BUS_ADRERR && last_info.si_addr == shared + 2 * PAGE);
    CHECK(shared[PAGE] == 'b' && private[PAGE] == 'b' && shared[10] == 'a');
    OK(ftruncate(fd, 10));
    CHECK(shared[9] == 'a' && shared[10] == 0);
    CHECK(write_fault(shared + PAGE) == SIGBUS && read_fault(private + PAGE) == SIGBUS);
    OK(ftruncate(fd, 3 * PAGE));
    CHECK(shared[PAGE] == 0 && !write_fault(shared + 2 * PAGE) && byte_at(fd, 2 * PAGE) == 'w');
}

CASE(remap) {
    char *old = memset(map(4 * PAGE, RW, MAP_PRIVATE, -1), 'x', 4 * PAGE);
    FAILS(mremap(old, PAGE, 2 * PAGE, 0), ENOMEM);
    EQ(mremap(old, 4 * PAGE, 2 * PAGE, 0), old);
    EQ(read_fault(old + 2 * PAGE), SIGSEGV);
    EQ(mremap(old, 2 * PAGE, 3 * PAGE, 0), old);
    CHECK(old[PAGE] == 'x' && old[2 * PAGE] == 0);
    char *moved = OK(mremap(old, 2 * PAGE, MIB, MREMAP_MAYMOVE));
    CHECK(moved != old && moved[PAGE] == 'x' && moved[MIB - 1] == 0 && read_fault(old) == SIGSEGV);
    char *target = map(2 * PAGE, PROT_NONE, MAP_PRIVATE, -1);
    EQ(mremap(moved, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
    CHECK(target[0] == 'x' && !write_fault(target));
    FAILS(mremap(moved, PAGE, PAGE * 2, 0), EFAULT);
    char *file = OK(mremap(map(PAGE, RW, MAP_SHARED, lettered_file(3)), PAGE, 3 * PAGE, MREMAP_MAYMOVE));
    EQ(file[2 * PAGE], 'c');
}

CASE(advice) {
    char *pages = memset(map(3 * PAGE, RW, MAP_PRIVATE, -1), 'x', 3 * PAGE);
    CHILD(child) {
        OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
        CHECK(pages[0] == 'x' && pages[PAGE] == 0 && pages[2 * PAGE] == 'x');
    }
    EXITS(child, 0);
    OK(madvise(pages, 3 * PAGE, MADV_WILLNEED)), OK(madvise(pages, 3 * PAGE, MADV_SEQUENTIAL));
    EQ(pages[PAGE], 'x');
    FAILS(madvise(pages + 1, PAGE, MADV_DONTNEED), EINVAL);
}

CASE(heap) {
    char *start = (char *)((syscall(SYS_brk, 0) + PAGE - 1) & -PAGE);
    EQ(syscall(SYS_brk, start + 16 * PAGE + 5), start + 16 * PAGE + 5);
    memset(start, 'x', 16 * PAGE + 5);
    EQ(syscall(SYS_brk, start + PAGE), start + PAGE);
    EQ(syscall(SYS_brk, 1), start + PAGE);
    EQ(syscall(SYS_brk, start + 4 * PAGE), start + 4 * PAGE);
    CHECK(start[PAGE - 1] == 'x' && start[PAGE] == 0 && start[4 * PAGE - 1] == 0);
}

CASE(the_stack_grows) {
    volatile char *deep = __builtin_alloca(4 * MIB);
    EQ(read(new_file("f", "x"), (char *)deep, 1), 1);
    TIMES(i, 64) deep[i * 16 * PAGE + 1] = i;
    CHILD(child) TIMES(i, 64) EQ(deep[i * 16 * PAGE + 1], i);
    EXITS(child, 0);
    EQ(deep[0], 'x');
}

CASE(generated_code) {
    uint32_t *code = (uint32_t *)map(PAGE, RW, MAP_PRIVATE, -1);
    long (*function)(void) = (long (*)(void))code;
    TIMES(i, 6) {
        OK(mprotect(code, PAGE, i < 3 ? RW : RW | PROT_EXEC));
        code[0] = i << 20 | 0x513; /* li a0, i */
        code[1] = 0x8067;          /* ret */
        if (i < 3) OK(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
        OK(syscall(259 /* riscv_flush_icache */, code, code + 2, 0));
        EQ(function(), i);
    }
    OK(mprotect(code, PAGE, RW));
    CHILD(child) function();
    DIES(child, SIGSEGV);
}

CASE(system_v_segment) {
    int id = OK(shmget(IPC_PRIVATE, 2 * PAGE + 1, 0600));
    char *one = shmat(id, NULL, 0), *two = shmat(id, NULL, SHM_RDONLY);
    /* Removed before any check, so that a failure leaves nothing on the host. */
    OK(shmctl(id, IPC_RMID, NULL));
    CHECK(one != MAP_FAILED && two != MAP_FAILED && one != two);
    struct shmid_ds status;
    CHILD(child) {
        one[2 * PAGE] += 7;
        OK(shmctl(id, IPC_STAT, &status));
        EQ(status.shm_nattch, 4);
    }
    EXITS(child, 0);
    CHECK(two[2 * PAGE] == 7 && write_fault(two) == SIGSEGV);
    OK(shmctl(id, IPC_STAT, &status));
    CHECK(status.shm_segsz == 2 * PAGE + 1 && status.shm_nattch == 2 && status.shm_cpid == getpid());
    EQ(status.shm_perm.mode & 0777, 0600);
    FAILS(shmdt(one + PAGE), EINVAL);
    OK(shmdt(one)), OK(shmdt(two));
    EQ(read_fault(one), SIGSEGV);
    FAILS(shmctl(id, IPC_STAT, &status), EINVAL);
    FAILS(shmget(IPC_PRIVATE, 0, 0600), EINVAL);
}

/* Keys belong to the whole system. */
SERVER_CASE(system_v_keys) {
    FAILS(shmget(1234, PAGE, 0), ENOENT);
    int id = OK(shmget(1234, PAGE, IPC_CREAT | 0600));
    FAILS(shmget(1234, PAGE, IPC_CREAT | IPC_EXCL), EEXIST);
    FAILS(shmget(1234, 2 * PAGE, 0), EINVAL);
    CHILD(child) {
        strcpy(OK(shmat(OK(shmget(1234, 0, 0)), NULL, 0)), "kept");
        become_nobody();
        FAILS(shmat(id, NULL, 0), EACCES);
        FAILS(shmctl(id, IPC_RMID, NULL), EPERM);
    }
    EXITS(child, 0);
    SAME(OK(shmat(id, NULL, 0)), "kept");
    OK(shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(1234, PAGE, 0), ENOENT);
}
