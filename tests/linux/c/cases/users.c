/* Credentials, permissions and mounts. Most of these need root. */
#include "../check.h"
#include <grp.h>
#include <sys/mount.h>
#include <sys/statfs.h>

CASE(identity) {
    uid_t real, effective, saved;
    OK(getresuid(&real, &effective, &saved));
    CHECK(real == getuid() && effective == geteuid() && saved == effective && getgid() == getegid());
    OK(setuid(getuid())), OK(setgid(getgid())), OK(getgroups(0, NULL));
}

SERVER_CASE(changing_identity) {
    gid_t groups[4];
    OK(setgroups(2, (gid_t[]){5, 6}));
    FAILS(getgroups(1, groups), EINVAL);
    CHECK(getgroups(4, groups) == 2 && groups[0] == 5 && groups[1] == 6);
    OK(seteuid(7));
    CHECK(getuid() == 0 && geteuid() == 7);
    OK(seteuid(0));
    become_nobody();
    CHECK(getuid() == NOBODY && geteuid() == NOBODY && getgid() == NOBODY && getegid() == NOBODY);
    FAILS(setuid(0), EPERM);
    FAILS(setgid(0), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
    FAILS(kill(getppid(), 0), EPERM);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20}));
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 21}), EPERM);
}

static void owned_file(const char *path, uid_t owner, gid_t group, mode_t mode) {
    int fd = new_file(path, "text");
    OK(fchown(fd, owner, group));
    OK(fchmod(fd, mode));
    CHECK(stat_of(fd).st_uid == owner && stat_of(fd).st_gid == group);
}

SERVER_CASE(permissions) {
    umask(0);
    OK(mkdir("closed", 0700)), OK(mkdir("unlisted", 0711)), OK(mkdir("sticky", 01777));
    owned_file("secret", 0, 0, 0600);
    owned_file("group", 0, 5, 0640);
    owned_file("own", NOBODY, 5, 0066);
    owned_file("closed/f", 0, 0, 0666);
    owned_file("unlisted/f", 0, 0, 0666);
    owned_file("sticky/f", 0, 0, 0666);
    HOLDS("own", "text");
    int opened_before = OK(open("secret", O_RDONLY));
    OK(setgroups(1, (gid_t[]){5})), OK(setgid(NOBODY));
    OK(setuid(NOBODY));
    READS(opened_before, "text");
    HOLDS("group", "text");
    HOLDS("unlisted/f", "text");
    const char *unreadable[] = {"secret", "own", "closed/f", "closed/missing", "unlisted"};
    TIMES(i, COUNT(unreadable)) FAILS(open(unreadable[i], O_RDONLY), EACCES);
    FAILS(open("group", O_WRONLY), EACCES);
    FAILS(truncate("group", 0), EACCES);
    FAILS(access("group", W_OK), EACCES);
    FAILS(chdir("closed"), EACCES);
    FAILS(open("new", O_CREAT, 0666), EACCES);
    FAILS(mkdir("new", 0777), EACCES);
    FAILS(unlink("own"), EACCES);
    FAILS(unlink("sticky/f"), EPERM);
    FAILS(rename("sticky/f", "sticky/g"), EPERM);
    FAILS(chmod("group", 0777), EPERM);
    FAILS(chown("own", 0, -1), EPERM);
    FAILS(utimensat(AT_FDCWD, "sticky/f", (struct timespec[]){{1, 0}, {1, 0}}, 0), EPERM);
    FAILS(mknod("sticky/device", S_IFCHR | 0666, 0x103), EPERM);
    OK(chmod("own", 0600)), OK(chown("own", -1, NOBODY));
    HOLDS("own", "text");
    struct stat made = stat_of(new_file("sticky/mine", ""));
    CHECK(made.st_uid == NOBODY && made.st_gid == NOBODY);
    OK(unlink("sticky/mine"));
}

SERVER_CASE(mounting_tmpfs) {
    OK(mkdir("m", 0777));
    new_file("m/below", "hidden");
    FAILS(mount("none", "m", "no-such-type", 0, NULL), ENODEV);
    FAILS(mount("none", "missing", "tmpfs", 0, NULL), ENOENT);
    FAILS(umount2("m", 0), EINVAL);
    CHILD(child) become_nobody(), FAILS(mount("none", "m", "tmpfs", 0, NULL), EPERM);
    EXITS(child, 0);
    OK(mount("none", "m", "tmpfs", 0, NULL));
    struct statfs status;
    OK(statfs("m", &status));
    EQ(status.f_type, 0x01021994);
    CHECK(lstat_of("m").st_dev != lstat_of(".").st_dev && lstat_of("m/..").st_ino == lstat_of(".").st_ino);
    CHECK(strstr(file_text("/proc/mounts"), "/m tmpfs "));
    FAILS(access("m/below", F_OK), ENOENT);
    int fd = new_file("m/above", "");
    FAILS(rename("m/above", "out"), EXDEV);
    FAILS(link("m/above", "out"), EXDEV);
    FAILS(rmdir("m"), EBUSY);
    FAILS(umount2("m", 0), EBUSY);
    OK(close(fd));
    OK(umount2("m", 0));
    HOLDS("m/below", "hidden");
}
