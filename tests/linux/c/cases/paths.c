/* Directories, links and the resolution of paths. */
#include "../check.h"
#include <dirent.h>

CASE(resolution) {
    new_file("f", "text");
    OK(mkdir("d", 0777)), OK(mkdir("d/e/", 0777));
    HOLDS(".//d/e/.././../f", "text");
    HOLDS("/../dev/null", "");
    FAILS(open("", O_RDONLY), ENOENT);
    FAILS(open("f/", O_RDONLY), ENOTDIR);
    FAILS(open("f/../f", O_RDONLY), ENOTDIR);
    FAILS(open("missing/../f", O_RDONLY), ENOENT);
    FAILS(open("new/", O_CREAT | O_WRONLY, 0666), EISDIR);
    char name[5000] = "";
    new_file(memset(name, 'n', 255), "long");
    HOLDS(name, "long");
    FAILS(open(memset(name, 'n', 256), O_CREAT, 0666), ENAMETOOLONG);
    FAILS(open(memset(name, '/', 4999), O_RDONLY), ENAMETOOLONG);
    new_file("\xff \n\\", "bytes");
    HOLDS("\xff \n\\", "bytes");
}

CASE(directories) {
    OK(mkdir("d", 0777)), OK(mkdir("d/e", 0777));
    new_file("f", "");
    EQ(lstat_of("d/e/..").st_ino, lstat_of("d").st_ino);
    FAILS(mkdir("d", 0777), EEXIST);
    FAILS(mkdir(".", 0777), EEXIST);
    FAILS(mkdir("missing/d", 0777), ENOENT);
    FAILS(rmdir("d"), ENOTEMPTY);
    FAILS(rmdir("f"), ENOTDIR);
    FAILS(rmdir("d/e/."), EINVAL);
    FAILS(unlink("d"), EISDIR);
    FAILS(unlink("f/"), ENOTDIR);
    int removed = OK(open("d/e", O_RDONLY));
    OK(rmdir("d/e")), OK(rmdir("d/"));
    FAILS(openat(removed, "new", O_CREAT, 0666), ENOENT);
}

CASE(working_directory) {
    char top[PATH_MAX], now[PATH_MAX];
    CHECK(getcwd(top, sizeof top));
    EQ(syscall(SYS_getcwd, now, sizeof now), strlen(top) + 1);
    FAILS(syscall(SYS_getcwd, now, strlen(top)), ERANGE);
    int back = OK(open(".", O_RDONLY)), file = new_file("f", "");
    FAILS(chdir("f"), ENOTDIR);
    FAILS(fchdir(file), ENOTDIR);
    OK(mkdir("d", 0777)), OK(symlink("d", "link"));
    OK(chdir("link"));
    OK(renameat(back, "d", back, "moved"));
    SAME(getcwd(now, sizeof now), strcat(top, "/moved"));
    OK(rmdir("../moved"));
    FAILS(syscall(SYS_getcwd, now, sizeof now), ENOENT);
    OK(fchdir(back));
    OK(access("f", F_OK));
}

CASE(renaming) {
    int replaced = new_file("b", "old");
    new_file("a", "new");
    OK(rename("a", "b"));
    HOLDS("b", "new");
    READS(replaced, "old");
    FAILS(rename("a", "b"), ENOENT);
    OK(link("b", "same"));
    OK(rename("b", "same")), OK(access("b", F_OK));
    OK(mkdir("d", 0777)), OK(mkdir("d/e", 0777)), OK(mkdir("empty", 0777));
    FAILS(rename("b", "d"), EISDIR);
    FAILS(rename("d", "b"), ENOTDIR);
    FAILS(rename("d", "d/e/inside"), EINVAL);
    FAILS(rename("empty", "d"), ENOTEMPTY);
    OK(rename("d/e", "empty"));
    EQ(lstat_of("empty/..").st_ino, lstat_of(".").st_ino);
    enum { NOREPLACE = 1 };
    FAILS(syscall(SYS_renameat2, AT_FDCWD, "d", AT_FDCWD, "empty", NOREPLACE), EEXIST);
    FAILS(syscall(SYS_renameat2, AT_FDCWD, "b", AT_FDCWD, "c", 64), EINVAL);
    OK(syscall(SYS_renameat2, AT_FDCWD, "b", AT_FDCWD, "d/c", NOREPLACE));
    HOLDS("d/c", "new");
}

CASE(hard_links_and_unlinked_files) {
    int fd = new_file("a", "one");
    OK(link("a", "b"));
    CHECK(stat_of(fd).st_nlink == 2 && lstat_of("b").st_ino == stat_of(fd).st_ino);
    FAILS(link("a", "b"), EEXIST);
    FAILS(link(".", "c"), EPERM);
    OK(unlink("a"));
    HOLDS("b", "one");
    OK(unlink("b"));
    EQ(stat_of(fd).st_nlink, 0);
    new_file("a", "unrelated");
    EQ(pwrite(fd, " two", 4, 3), 4);
    OK(fsync(fd));
    READS(fd, "one two");
}

CASE(symbolic_links) {
    char text[200] = "", target[151] = "";
    OK(mkdir("d", 0777)), OK(mkdir("d/e", 0777));
    OK(symlink("../f", "d/up")), OK(symlink("d/e", "deep")), OK(symlink("loop", "loop"));
    FAILS(open("d/up", O_RDONLY), ENOENT);
    FAILS(open("d/up", O_CREAT | O_EXCL, 0666), EEXIST);
    new_file("d/up", "through");
    HOLDS("f", "through");
    HOLDS("deep/../up", "through");
    CHECK(lstat_of("d/up").st_mode == (S_IFLNK | 0777) && lstat_of("d/up").st_size == 4 && S_ISDIR(lstat_of("deep/").st_mode));
    FAILS(open("d/up", O_NOFOLLOW), ELOOP);
    FAILS(open("loop", O_RDONLY), ELOOP);
    FAILS(rmdir("deep"), ENOTDIR);
    FAILS(symlink("x", "f"), EEXIST);
    FAILS(symlink("", "empty"), ENOENT);
    FAILS(readlink("f", text, 9), EINVAL);
    EQ(readlink("d/up", text, 2), 2);
    SAME(text, "..");
    OK(symlink(memset(target, 't', 150), "long"));
    EQ(readlink("long", text, sizeof text), 150);
    OK(link("d/up", "itself")), OK(linkat(AT_FDCWD, "d/up", AT_FDCWD, "followed", AT_SYMLINK_FOLLOW));
    CHECK(S_ISLNK(lstat_of("itself").st_mode) && S_ISREG(lstat_of("followed").st_mode));
}

CASE(relative_to_a_descriptor) {
    OK(mkdir("d", 0777));
    int d = OK(open("d", O_PATH | O_DIRECTORY)), fd = OK(openat(d, "f", O_CREAT | O_WRONLY, 0666));
    OK(rename("d", "moved"));
    OK(mkdirat(d, "sub", 0777)), OK(symlinkat("f", d, "link")), OK(linkat(d, "f", AT_FDCWD, "hard", 0));
    OK(mknodat(d, "plain", S_IFREG | 0600, 0)), OK(fchmodat(d, "link", 0640, 0)), OK(faccessat(d, "f", R_OK, 0));
    OK(fchownat(d, "link", -1, -1, AT_SYMLINK_NOFOLLOW));
    CHECK(lstat_of("hard").st_mode == (S_IFREG | 0640) && lstat_of("moved/plain").st_mode == (S_IFREG | 0600));
    EQ(readlinkat(d, "link", (char[4]){0}, 4), 1);
    FAILS(unlinkat(d, "sub", 1), EINVAL);
    OK(unlinkat(d, "sub", AT_REMOVEDIR)), OK(unlinkat(d, "f", 0));
    FAILS(openat(fd, "x", O_RDONLY), ENOTDIR);
    FAILS(openat(99, "x", O_RDONLY), EBADF);
    OK(openat(99, "/dev/null", O_RDONLY));
}

CASE(entry_types) {
    int fd = new_file("f", "");
    OK(mkdir("d", 0777)), OK(symlink("f", "l")), OK(mkfifo("p", 0666));
    char buffer[64];
    FAILS(syscall(SYS_getdents64, fd, buffer, sizeof buffer), ENOTDIR);
    FAILS(syscall(SYS_getdents64, OK(open(".", O_RDONLY)), buffer, 8), EINVAL);
    struct dirent **entries;
    EQ(scandir(".", &entries, NULL, alphasort), 6);
    const char *names[] = {".", "..", "d", "f", "l", "p"};
    int types[] = {DT_DIR, DT_DIR, DT_DIR, DT_REG, DT_LNK, DT_FIFO};
    TIMES(i, 6) {
        SAME(entries[i]->d_name, names[i]);
        EQ(entries[i]->d_type, types[i]);
        if (i > 1) EQ(entries[i]->d_ino, lstat_of(names[i]).st_ino);
    }
}

CASE(listing_seeking_and_removing) {
    enum { FILES = 150 };
    char name[256], seen[FILES] = {0};
    TIMES(i, FILES) sprintf(name, "%060ld", i), OK(close(new_file(name, "")));
    DIR *directory = opendir(".");
    CHECK(directory);
    TIMES(i, 70) CHECK(readdir(directory));
    long place = telldir(directory), rest = 0;
    struct dirent *entry = readdir(directory);
    CHECK(entry);
    strcpy(name, entry->d_name);
    while (readdir(directory)) rest++;
    EQ(rest, FILES + 2 - 71);
    seekdir(directory, place);
    CHECK(entry = readdir(directory));
    SAME(entry->d_name, name);
    rewinddir(directory);
    /* Small reads, so that removals come between them. */
    _Alignas(8) char buffer[400];
    for (long length; (length = OK(syscall(SYS_getdents64, dirfd(directory), buffer, sizeof buffer)));)
        for (long at = 0; at < length; at += entry->d_reclen) {
            entry = (struct dirent *)(buffer + at);
            if (entry->d_name[0] != '.') seen[atoi(entry->d_name)]++, OK(unlink(entry->d_name));
        }
    TIMES(i, FILES) EQ(seen[i], 1);
    OK(closedir(directory));
}
