/* Reading and writing files, and their attributes. */
#include "../check.h"
#include <sys/sendfile.h>
#include <sys/statfs.h>

CASE(open_modes) {
    FAILS(open("f", O_RDONLY), ENOENT);
    int writer = OK(open("f", O_WRONLY | O_CREAT | O_EXCL, 0666)), reader = OK(open("f", O_RDONLY));
    EQ(stat_of(writer).st_mode, S_IFREG | 0644);
    FAILS(open("f", O_CREAT | O_EXCL, 0666), EEXIST);
    FAILS(open("f", O_DIRECTORY), ENOTDIR);
    FAILS(open(".", O_WRONLY), EISDIR);
    FAILS(read(OK(open(".", O_RDONLY)), &(char){0}, 1), EISDIR);
    FAILS(read(writer, &(char){0}, 1), EBADF);
    FAILS(write(reader, "x", 1), EBADF);
    FAILS(ftruncate(reader, 0), EINVAL);
    WRITES(writer, "text");
    READS(reader, "text");
    READS(reader, "");
    int path = OK(open("f", O_PATH));
    FAILS(read(path, &(char){0}, 1), EBADF);
    EQ(stat_of(path).st_size, 4);
    EQ(stat_of(OK(open("f", O_WRONLY | O_CREAT, 0600))).st_mode, S_IFREG | 0644);
    OK(open("f", O_WRONLY | O_TRUNC));
    EQ(stat_of(reader).st_size, 0);
    WRITES(OK(open("read-only", O_WRONLY | O_CREAT, 0444)), "allowed");
}

CASE(offsets) {
    int fd = new_file("f", "0123456789");
    char text[8] = "";
    EQ(lseek(fd, -3, SEEK_END), 7);
    EQ(lseek(fd, -2, SEEK_CUR), 5);
    FAILS(lseek(fd, -6, SEEK_CUR), EINVAL);
    FAILS(lseek(fd, 0, 9), EINVAL);
    EQ(pread(fd, text, 7, 8), 2);
    SAME(text, "89");
    EQ(pread(fd, text, 7, 100), 0);
    FAILS(pread(fd, text, 1, -1), EINVAL);
    EQ(pwrite(fd, "x", 1, 6), 1);
    READS(fd, "5x789");
    EQ(lseek(fd, 100, SEEK_SET), 100);
    EQ(write(fd, "", 0), 0);
    EQ(stat_of(fd).st_size, 10);
}

CASE(append) {
    int plain = new_file("f", "a"), fd = OK(open("f", O_RDWR | O_APPEND));
    WRITES(fd, "b");
    EQ(lseek(fd, 0, SEEK_CUR), 2);
    OK(fcntl(plain, F_SETFL, O_APPEND));
    WRITES(plain, "c");
    WRITES(fd, "d");
    HOLDS("f", "abcd");
    CHILD(child) TIMES(i, 100) WRITES(plain, "child");
    TIMES(i, 100) WRITES(fd, "parent");
    EXITS(child, 0);
    EQ(stat_of(fd).st_size, 1104);
}

CASE(holes_and_truncation) {
    int fd = new_file("f", "abcdef");
    char bytes[8];
    OK(truncate("f", 2));
    OK(ftruncate(fd, 6));
    EQ(read(fd, bytes, 8), 6);
    EQ(memcmp(bytes, "ab\0\0\0\0", 6), 0);
    EQ(pwrite(fd, "end", 3, 5000 * MIB), 3);
    CHECK(stat_of(fd).st_size == 5000 * MIB + 3 && stat_of(fd).st_blocks < 1000);
    EQ(pread(fd, bytes, 8, 5000 * MIB - 2), 5);
    EQ(memcmp(bytes, "\0\0end", 5), 0);
    FAILS(ftruncate(fd, -1), EINVAL);
    FAILS(truncate(".", 0), EISDIR);
}

CASE(large_unaligned_transfers) {
    long length = MIB + 123;
    char *sent = map(2 * length, RW, MAP_PRIVATE, -1), *received = sent + length;
    TIMES(i, length) sent[i] = i % 251;
    int fd = new_file("f", "");
    EQ(pwrite(fd, sent, length, 77), length);
    OK(fsync(fd)), OK(close(fd));
    fd = OK(open("f", O_RDONLY));
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    EQ(pread(fd, received, length, 77), length);
    EQ(memcmp(sent, received, length), 0);
    CHECK(stat_of(fd).st_blocks >= length / 512);
}

CASE(vectors) {
    int fd = new_file("f", "");
    char first[3] = "", second[9] = "";
    struct iovec out[] = {{"abc", 3}, {NULL, 0}, {"de", 2}}, in[] = {{first, 2}, {second, 8}};
    EQ(writev(fd, out, 3), 5);
    EQ(pwritev(fd, out, 1, 4), 3);
    EQ(preadv(fd, in, 2, 1), 6);
    CHECK(!strcmp(first, "bc") && !strcmp(second, "dabc"));
    EQ(readv(fd, in, 2), 2);
    EQ(writev(fd, out, 0), 0);
    FAILS(syscall(SYS_writev, fd, map(8 * PAGE, RW, MAP_PRIVATE, -1), 1025), EINVAL);
}

CASE(send_file) {
    int from = new_file("from", "0123456789"), to = new_file("to", "");
    struct pipe pipe = new_pipe(0);
    off_t offset = 6;
    EQ(sendfile(to, from, &offset, 100), 4);
    EQ(offset, 10);
    EQ(sendfile(to, from, NULL, 3), 3);
    HOLDS("to", "6789012");
    EQ(sendfile(pipe.w, from, NULL, 100), 7);
    READS(pipe.r, "3456789");
    EQ(sendfile(to, from, NULL, 100), 0);
    FAILS(sendfile(pipe.r, from, NULL, 1), EBADF);
}

CASE(syncing_and_advice) {
    int fd = new_file("f", "text");
    OK(fsync(fd)), OK(fdatasync(fd)), OK(fsync(OK(open(".", O_RDONLY))));
    WRITES(OK(open("f", O_WRONLY | O_SYNC)), "n");
    HOLDS("f", "next");
    FAILS(fsync(new_pipe(0).w), EINVAL);
    EQ(posix_fadvise(fd, 0, 0, 99), EINVAL);
    EQ(posix_fadvise(new_pipe(0).r, 0, 0, POSIX_FADV_NORMAL), ESPIPE);
}

/* It would write all of the host's files. */
SERVER_CASE(sync_everything) {
    new_file("f", "text");
    EQ(syscall(SYS_sync), 0);
    HOLDS("f", "text");
}

CASE(status) {
    int fd = new_file("f", "12345");
    struct stat file = stat_of(fd), other;
    CHECK(file.st_size == 5 && file.st_nlink == 1 && file.st_uid == geteuid() && file.st_blksize >= 512);
    CHECK(file.st_dev == lstat_of(".").st_dev && file.st_ino != lstat_of(".").st_ino);
    OK(fstatat(fd, "", &other, AT_EMPTY_PATH));
    EQ(other.st_ino, file.st_ino);
    FAILS(fstatat(fd, "", &other, 0), ENOENT);
    FAILS(syscall(SYS_newfstatat, AT_FDCWD, "f", &other, 1), EINVAL);
    /* Not every C library has struct statx. */
    struct { uint32_t mask, unused[3], links, uid, gid; uint16_t mode; uint64_t inode, size, rest[26]; } extended;
    OK(syscall(SYS_statx, AT_FDCWD, "f", 0, 0x7ff, &extended));
    CHECK((extended.mask & 0x7ff) == 0x7ff && extended.links == 1 && extended.mode == file.st_mode);
    CHECK(extended.inode == file.st_ino && extended.size == 5);
    struct statfs by_path, by_fd;
    OK(statfs(".", &by_path)), OK(fstatfs(fd, &by_fd));
    CHECK(by_path.f_type == by_fd.f_type && by_path.f_namelen == 255 && by_path.f_bsize >= 512);
    CHECK(by_path.f_blocks > 0 && by_path.f_bfree <= by_path.f_blocks && by_path.f_bavail <= by_path.f_bfree);
    FAILS(statfs("missing", &by_path), ENOENT);
}

CASE(times) {
    int fd = new_file("f", "");
    OK(utimensat(AT_FDCWD, "f", (struct timespec[]){{100, 5}, {200, 6}}, 0));
    OK(futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, {300, 7}}));
    struct stat status = stat_of(fd);
    CHECK(status.st_atime == 100 && status.st_atim.tv_nsec == 5 && status.st_mtime == 300 && status.st_mtim.tv_nsec == 7);
    FAILS(futimens(fd, (struct timespec[]){{0, 1000 * MS}, {0, 0}}), EINVAL);
    time_t before = time(NULL) - 1;
    WRITES(fd, "x");
    CHECK(stat_of(fd).st_mtime >= before && stat_of(fd).st_ctime >= before && stat_of(fd).st_atime == 100);
    OK(futimens(fd, NULL));
    CHECK(stat_of(fd).st_atime >= before);
    OK(utimensat(AT_FDCWD, ".", (struct timespec[]){{1, 0}, {1, 0}}, 0));
    OK(symlink("f", "link"));
    CHECK(lstat_of(".").st_mtime >= before);
    OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 0}, {2, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK(lstat_of("link").st_mtime == 2 && stat_of(fd).st_mtime >= before);
}

CASE(modes) {
    int fd = new_file("f", "");
    OK(access("f", R_OK | W_OK));
    FAILS(access("f", X_OK), EACCES);
    FAILS(access("f", 8), EINVAL);
    FAILS(access("missing", F_OK), ENOENT);
    OK(fchmod(fd, 04751));
    EQ(lstat_of("f").st_mode, S_IFREG | 04751);
    OK(access("f", X_OK));
    OK(chmod("f", 0600)), OK(fchown(fd, -1, getegid())), OK(chown("f", geteuid(), -1));
    EQ(stat_of(fd).st_mode, S_IFREG | 0600);
    EQ(umask(077), 022);
    OK(mkdir("d", 01777));
    EQ(lstat_of("d").st_mode, S_IFDIR | 01700);
}
