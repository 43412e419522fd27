//! Which function serves each syscall.
#![allow(non_upper_case_globals)]
// Lints run on the host too, where RISC-V's own numbers are those of other syscalls.
#![cfg_attr(not(target_arch = "riscv64"), allow(unreachable_patterns))]

use super::*;
use crate::abi::*;
use alloc::boxed::Box;
use rel4::foreign::Syscall;

/// What `--strace` needs to know of a syscall.
pub struct Signature {
    pub name: &'static str,
    /// A letter for each argument: `d` for an `int`, `n` for a `long`, `x` for bits or an address, and
    /// `s` for a string.
    pub arguments: &'static str,
}

/// Each line is `number(arguments) => function`. `[+]` marks one that grows the heap, `.await` one that may
/// wait, and `.boxed` one whose future is too large to be part of every thread's.
macro_rules! syscalls {
    ($($number:ident ($($kind:ident)*) $([$adds:tt])? => $module:ident::$function:ident $(. $how:tt)?,)*) => {
        pub fn signature(number: usize) -> Option<Signature> {
            Some(match u32::try_from(number).ok()? {
                $($number => Signature {
                    name: stringify!($number).trim_start_matches("__NR_"),
                    arguments: concat!($(stringify!($kind),)* ""),
                },)*
                _ => return None,
            })
        }

        /// `None` for a syscall that is not in the table.
        #[allow(unused_mut, unused_variables, clippy::unnecessary_cast)]
        pub async fn call(task: Caller<'_>, syscall: &Syscall) -> Option<Result> {
            Some(match u32::try_from(syscall.number).ok()? {
                $($number if syscalls!(@adds $($adds)?) && !task.may_use_heap() => Err(ENOMEM),)*
                $($number => syscalls!(@run $($how)? {
                    let mut arguments = syscall.arguments.into_iter();
                    $module::$function(task $(, syscalls!(@next $kind arguments))*)
                }).map(Output::into_word),)*
                _ => return None,
            })
        }
    };
    (@adds) => { false };
    (@adds +) => { true };
    (@next $kind:ident $arguments:ident) => { $arguments.next().unwrap_or(0) as _ };
    (@run $call:block) => { $call };
    (@run await $call:block) => { $call.await };
    (@run boxed $call:block) => { Box::pin($call).await };
}

trait Output {
    fn into_word(self) -> usize;
}

impl Output for () {
    fn into_word(self) -> usize {
        0
    }
}

impl Output for u32 {
    fn into_word(self) -> usize {
        self as usize
    }
}

impl Output for usize {
    fn into_word(self) -> usize {
        self
    }
}

/// The result of a syscall that only reads a number.
#[inline(always)]
pub fn at_once(task: Caller, number: usize) -> Option<usize> {
    let result = match u32::try_from(number).ok()? {
        __NR_getpid => identity::getpid(task),
        __NR_getppid => identity::getppid(task),
        __NR_gettid => identity::gettid(task),
        __NR_getuid => identity::getuid(task),
        __NR_geteuid => identity::geteuid(task),
        __NR_getgid => identity::getgid(task),
        __NR_getegid => identity::getegid(task),
        _ => return None,
    };
    result.ok().map(Output::into_word)
}

syscalls! {
    __NR_read(d x n) => io::read.await,
    __NR_write(d x n) => io::write.await,
    __NR_readv(d x n) => io::readv.await,
    __NR_writev(d x n) => io::writev.await,
    __NR_pread64(d x n n) => io::pread.await,
    __NR_pwrite64(d x n n) => io::pwrite.await,
    __NR_preadv(d x n n) => io::preadv.await,
    __NR_pwritev(d x n n) => io::pwritev.await,
    __NR_preadv2(d x n n x x) => io::preadv2.await,
    __NR_pwritev2(d x n n x x) => io::pwritev2.await,
    __NR_lseek(d n d) => io::lseek,
    __NR_sendfile(d d x n) => copy::sendfile.boxed,
    __NR_copy_file_range(d x d x n x) => copy::copy_file_range.boxed,
    __NR_getdents64(d x n) => io::getdents.boxed,
    __NR_fsync(d) => storage::fsync.boxed,
    __NR_fdatasync(d) => storage::fsync.boxed,
    __NR_syncfs(d) => storage::syncfs.boxed,
    __NR_sync() => storage::sync.boxed,
    __NR_sync_file_range(d) => storage::sync_file_range.boxed,
    __NR_fadvise64(d n n d) => storage::fadvise,
    __NR_readahead(d) => storage::readahead,

    __NR_close(d) => descriptors::close,
    __NR_close_range(d d x) => descriptors::close_range,
    __NR_dup(d) [+] => descriptors::dup,
    __NR_dup3(d d x) [+] => descriptors::dup3,
    __NR_fcntl(d d x) => descriptors::fcntl.await,
    __NR_flock(d d) => descriptors::flock.await,
    __NR_ioctl(d x x) => descriptors::ioctl,
    __NR_pipe2(x x) [+] => descriptors::pipe,
    __NR_eventfd2(d x) [+] => descriptors::eventfd,
    __NR_memfd_create(s x) [+] => descriptors::memfd_create,

    __NR_openat(d s x x) [+] => open::openat.await,
    __NR_mkdirat(d s x) [+] => names::mkdirat.boxed,
    __NR_mknodat(d s x x) [+] => names::mknodat.boxed,
    __NR_symlinkat(s d s) [+] => names::symlinkat.boxed,
    __NR_linkat(d s d s x) [+] => names::linkat.boxed,
    __NR_unlinkat(d s x) => names::unlinkat.boxed,
    __NR_renameat2(d s d s x) => names::renameat.boxed,
    __NR_readlinkat(d s x d) => names::readlinkat.await,
    __NR_getcwd(x n) => names::getcwd,
    __NR_chdir(s) => names::chdir.await,
    __NR_fchdir(d) => names::fchdir,
    __NR_chroot(s) => names::chroot.await,
    __NR_umask(x) => names::umask,
    __NR_mount(x s x x) [+] => names::mount.boxed,
    __NR_umount2(s x) => names::umount.boxed,

    __NR_fstat(d x) => attributes::fstat,
    __NR_newfstatat(d s x x) => attributes::fstatat.await,
    __NR_statx(d s x x x) => attributes::statx.await,
    __NR_statfs(s x) => attributes::statfs.boxed,
    __NR_fstatfs(d x) => attributes::fstatfs.boxed,
    __NR_faccessat(d s x) => attributes::faccessat.await,
    __NR_faccessat2(d s x x) => attributes::faccessat2.await,
    __NR_fchmod(d x) => attributes::fchmod.boxed,
    __NR_fchmodat(d s x) => attributes::fchmodat.boxed,
    __NR_fchmodat2(d s x x) => attributes::fchmodat2.boxed,
    __NR_fchown(d d d) => attributes::fchown.boxed,
    __NR_fchownat(d s d d x) => attributes::fchownat.boxed,
    __NR_utimensat(d s x x) => attributes::utimensat.boxed,
    __NR_truncate(s n) => attributes::truncate.boxed,
    __NR_ftruncate(d n) => attributes::ftruncate.boxed,
    __NR_fallocate(d x n n) => storage::fallocate.boxed,
    __NR_getxattr() => attributes::unsupported,
    __NR_lgetxattr() => attributes::unsupported,
    __NR_fgetxattr() => attributes::unsupported,
    __NR_setxattr() => attributes::unsupported,
    __NR_lsetxattr() => attributes::unsupported,
    __NR_fsetxattr() => attributes::unsupported,
    __NR_listxattr() => attributes::unsupported,
    __NR_llistxattr() => attributes::unsupported,
    __NR_flistxattr() => attributes::unsupported,
    __NR_removexattr() => attributes::unsupported,
    __NR_lremovexattr() => attributes::unsupported,
    __NR_fremovexattr() => attributes::unsupported,

    __NR_brk(x) => mappings::brk,
    __NR_mmap(x n x x d n) [+] => mappings::mmap.await,
    __NR_munmap(x n) => mappings::munmap,
    __NR_mprotect(x n x) [+] => mappings::mprotect,
    __NR_mremap(x n n x x) [+] => mappings::mremap,
    __NR_madvise(x n d) => mappings::madvise,
    __NR_msync(x n x) => mappings::msync.boxed,
    __NR_mincore(x n x) => mappings::mincore,
    __NR_mlock(x n) => mappings::mlock.boxed,
    __NR_munlock(x n) => mappings::munlock,
    __NR_riscv_flush_icache(x x x) => mappings::flush_icache,
    __NR_shmget(d n x) [+] => shared_memory::shmget,
    __NR_shmat(d x x) [+] => shared_memory::shmat,
    __NR_shmdt(x) => shared_memory::shmdt,
    __NR_shmctl(d d x) => shared_memory::shmctl,

    __NR_clone(x x x x x) => processes::clone.await,
    __NR_clone3(x n) => processes::clone3.await,
    __NR_execve(s x x) => processes::execve.boxed,
    __NR_execveat(d s x x x) => processes::execveat.boxed,
    __NR_exit(d) => processes::exit,
    __NR_exit_group(d) => processes::exit_group,
    __NR_wait4(d x x x) => processes::wait4.await,
    __NR_waitid(d d x x x) => processes::waitid.await,
    __NR_set_tid_address(x) => processes::set_tid_address,
    __NR_futex(x d d x x x) => futex::futex.await,
    __NR_set_robust_list(x n) => futex::set_robust_list,
    __NR_get_robust_list(d x x) => futex::get_robust_list,

    __NR_getpid() => identity::getpid,
    __NR_getppid() => identity::getppid,
    __NR_gettid() => identity::gettid,
    __NR_getuid() => identity::getuid,
    __NR_geteuid() => identity::geteuid,
    __NR_getgid() => identity::getgid,
    __NR_getegid() => identity::getegid,
    __NR_setuid(d) => identity::setuid,
    __NR_setgid(d) => identity::setgid,
    __NR_setreuid(d d) => identity::setreuid,
    __NR_setregid(d d) => identity::setregid,
    __NR_setresuid(d d d) => identity::setresuid,
    __NR_setresgid(d d d) => identity::setresgid,
    __NR_getresuid(x x x) => identity::getresuid,
    __NR_getresgid(x x x) => identity::getresgid,
    __NR_getgroups(d x) => identity::getgroups,
    __NR_setgroups(n x) [+] => identity::setgroups,
    __NR_setfsuid(d) => identity::setfsuid,
    __NR_setfsgid(d) => identity::setfsgid,
    __NR_capset(x x) => identity::capset,
    __NR_capget(x x) => identity::capget,
    __NR_getpgid(d) => identity::getpgid,
    __NR_setpgid(d d) => identity::setpgid,
    __NR_getsid(d) => identity::getsid,
    __NR_setsid() => identity::setsid,

    __NR_rt_sigaction(d x x n) => signals::sigaction,
    __NR_rt_sigprocmask(d x x n) => signals::sigprocmask,
    __NR_rt_sigpending(x n) => signals::sigpending,
    __NR_rt_sigsuspend(x n) => signals::sigsuspend.await,
    __NR_rt_sigtimedwait(x x x n) => signals::sigtimedwait.await,
    __NR_rt_sigreturn() => signals::sigreturn,
    __NR_sigaltstack(x x) => signals::sigaltstack,
    __NR_kill(d d) => signals::kill,
    __NR_tkill(d d) => signals::tkill,
    __NR_tgkill(d d d) => signals::tgkill,
    __NR_rt_sigqueueinfo(d d x) [+] => signals::sigqueueinfo,
    __NR_rt_tgsigqueueinfo(d d d x) [+] => signals::tgsigqueueinfo,
    __NR_signalfd4(d x n x) [+] => signals::signalfd,

    __NR_clock_gettime(d x) => time::clock_gettime,
    __NR_clock_getres(d x) => time::clock_getres,
    __NR_gettimeofday(x x) => time::gettimeofday,
    __NR_nanosleep(x x) => time::nanosleep.await,
    __NR_clock_nanosleep(d x x x) => time::clock_nanosleep.await,
    __NR_getitimer(d x) => time::getitimer,
    __NR_setitimer(d x x) => time::setitimer,
    __NR_timer_create(d x x) [+] => time::timer_create,
    __NR_timer_settime(d x x x) => time::timer_settime,
    __NR_timer_gettime(d x) => time::timer_gettime,
    __NR_timer_getoverrun(d) => time::timer_getoverrun,
    __NR_timer_delete(d) => time::timer_delete,
    __NR_timerfd_create(d x) [+] => time::timerfd_create,
    __NR_timerfd_settime(d x x x) => time::timerfd_settime,
    __NR_timerfd_gettime(d x) => time::timerfd_gettime,
    __NR_times(x) => time::times,
    __NR_getrusage(d x) => time::getrusage,

    __NR_ppoll(x d x x n) => poll::ppoll.await,
    __NR_pselect6(d x x x x x) => poll::pselect.await,
    __NR_epoll_create1(x) [+] => poll::epoll_create,
    __NR_epoll_ctl(d d d x) => poll::epoll_ctl,
    __NR_epoll_pwait(d x d d x n) => poll::epoll_pwait.await,
    __NR_epoll_pwait2(d x d x x n) => poll::epoll_pwait2.await,

    __NR_socket(d x d) [+] => sockets::socket.boxed,
    __NR_socketpair(d x d x) [+] => sockets::socketpair,
    __NR_bind(d x d) [+] => sockets::bind.boxed,
    __NR_listen(d d) => sockets::listen.boxed,
    __NR_connect(d x d) [+] => sockets::connect.boxed,
    __NR_accept(d x x) [+] => sockets::accept.await,
    __NR_accept4(d x x x) [+] => sockets::accept4.await,
    __NR_shutdown(d d) => sockets::shutdown,
    __NR_getsockname(d x x) => sockets::getsockname,
    __NR_getpeername(d x x) => sockets::getpeername,
    __NR_setsockopt(d d d x d) => sockets::setsockopt,
    __NR_getsockopt(d d d x x) => sockets::getsockopt,
    __NR_sendto(d x n x x d) => messages::sendto.await,
    __NR_sendmsg(d x x) => messages::sendmsg.await,
    __NR_sendmmsg(d x d x) => messages::sendmmsg.boxed,
    __NR_recvfrom(d x n x x x) => messages::recvfrom.await,
    __NR_recvmsg(d x x) => messages::recvmsg.await,

    __NR_sched_yield() => scheduling::sched_yield.await,
    __NR_sched_getaffinity(d d x) => scheduling::sched_getaffinity,
    __NR_sched_setaffinity(d d x) => scheduling::sched_setaffinity,
    __NR_sched_getscheduler(d) => scheduling::sched_getscheduler,
    __NR_sched_setscheduler(d d x) => scheduling::sched_setscheduler,
    __NR_sched_getparam(d x) => scheduling::sched_getparam,
    __NR_sched_setparam(d x) => scheduling::sched_setparam,
    __NR_sched_get_priority_min(d) => scheduling::sched_get_priority_min,
    __NR_sched_get_priority_max(d) => scheduling::sched_get_priority_max,
    __NR_getpriority(d d) => scheduling::getpriority,
    __NR_setpriority(d d d) => scheduling::setpriority,
    __NR_getcpu(x x) => scheduling::getcpu,
    __NR_membarrier(d x) => scheduling::membarrier,

    __NR_uname(x) => system::uname,
    __NR_sethostname(x d) => system::sethostname,
    __NR_sysinfo(x) => system::sysinfo,
    __NR_getrandom(x n x) => system::getrandom.await,
    __NR_prlimit64(d d x x) => system::prlimit,
    __NR_getrlimit(d x) => system::getrlimit,
    __NR_setrlimit(d x) => system::setrlimit,
    __NR_prctl(d x) => system::prctl,
    __NR_riscv_hwprobe(x n n x x) => system::hwprobe,
    __NR_personality(x) => system::personality,
    __NR_rseq() => system::left_out,
    __NR_get_mempolicy() => system::left_out,
}
