//! The names of syscalls that are not implemented, as far as programs are likely to try them.

use crate::abi::*;
use alloc::format;
use alloc::string::String;

macro_rules! names {
    ($($number:ident)*) => { &[$(($number, stringify!($number)),)*] };
}

const NAMES: &[(u32, &str)] = names! {
    __NR_acct __NR_add_key __NR_adjtimex __NR_bpf __NR_clock_adjtime __NR_clock_settime
    __NR_fanotify_init __NR_futex_waitv __NR_inotify_init1 __NR_io_setup __NR_io_uring_setup
    __NR_ioprio_get __NR_ioprio_set __NR_kcmp __NR_keyctl __NR_landlock_create_ruleset __NR_mbind
    __NR_mlock2 __NR_mlockall __NR_mq_open __NR_msgget __NR_munlockall __NR_name_to_handle_at
    __NR_openat2 __NR_perf_event_open __NR_pidfd_open __NR_pivot_root __NR_process_vm_readv
    __NR_ptrace __NR_reboot __NR_recvmmsg __NR_sched_getattr __NR_sched_rr_get_interval
    __NR_sched_setattr __NR_seccomp __NR_semget __NR_set_mempolicy __NR_setdomainname __NR_setns
    __NR_settimeofday __NR_splice __NR_syslog __NR_tee __NR_unshare __NR_userfaultfd __NR_vmsplice
};

/// The number, and any name after it.
pub fn missing_name(number: usize) -> String {
    match NAMES.iter().find(|&&(own, _)| own as usize == number) {
        Some((_, name)) => format!("{number} ({})", name.trim_start_matches("__NR_")),
        None => format!("{}", number as isize),
    }
}
