//! Error numbers.

use core::fmt;

/// A syscall's outcome.
pub type Result<T = usize> = core::result::Result<T, Errno>;

/// One of Linux's error numbers, or one of the server's own, which no program sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u32);

/// A signal has come. The syscall starts again, unless a handler without `SA_RESTART` runs.
pub const RESTART: Errno = Errno(512);
/// A signal has come. The syscall starts again.
pub const ALWAYS_RESTART: Errno = Errno(513);
/// A signal has come. The syscall starts again, unless any handler runs.
pub const INTERRUPTED: Errno = Errno(514);
/// The syscall has done nothing, and can start again once a page of its arguments is read from the disk.
pub const PAGE_NEEDED: Errno = Errno(600);

macro_rules! errors {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name);)*

        impl fmt::Debug for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $($name => f.write_str(stringify!($name)),)*
                    RESTART | ALWAYS_RESTART | INTERRUPTED => f.write_str("interrupted by a signal"),
                    Self(number) => write!(f, "error {number}"),
                }
            }
        }
    };
}

errors! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT EBUSY EEXIST
    EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE
    ETXTBSY EDEADLK ENOLCK ENAMETOOLONG ENOSYS ENOTEMPTY ELOOP EOVERFLOW ELIBBAD ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE
    ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN
    ENETUNREACH ECONNRESET ENOBUFS EISCONN ENOTCONN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EALREADY EINPROGRESS
}

#[inline(always)]
pub fn ensure(condition: bool, error: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

impl Errno {
    /// The same error, but `new` in the place of `old`.
    pub fn replace(self, old: Self, new: Self) -> Self {
        if self == old { new } else { self }
    }
}

/// What the server asks of the SDK can fail only for lack of memory or slots.
impl From<rel4::Error> for Errno {
    fn from(_: rel4::Error) -> Self {
        ENOMEM
    }
}

impl From<rel4_fs::Error> for Errno {
    fn from(error: rel4_fs::Error) -> Self {
        use rel4_fs::Error;
        match error {
            Error::NotFound => ENOENT,
            Error::AlreadyExists => EEXIST,
            Error::NotADirectory => ENOTDIR,
            Error::IsADirectory => EISDIR,
            Error::DirectoryNotEmpty => ENOTEMPTY,
            Error::InvalidFilename => ENAMETOOLONG,
            Error::PermissionDenied => EPERM,
            Error::ReadOnlyFilesystem => EROFS,
            Error::StorageFull => ENOSPC,
            Error::FileTooLarge => EFBIG,
            Error::TooManyLinks => EMLINK,
            Error::TooManyOpenFiles => ENFILE,
            Error::Unsupported => EOPNOTSUPP,
            Error::System(rel4::Error::InvalidInput(_)) => EINVAL,
            Error::System(rel4::Error::OutOf(_)) => ENOMEM,
            _ => EIO,
        }
    }
}

impl From<rel4_net::Error> for Errno {
    fn from(error: rel4_net::Error) -> Self {
        use rel4_net::Error;
        match error {
            Error::PortInUse => EADDRINUSE,
            Error::OutOfSockets | Error::System(rel4::Error::OutOf(_)) => ENOBUFS,
            Error::Unaddressable => ENETUNREACH,
            Error::Refused => ECONNREFUSED,
            Error::Reset => ECONNRESET,
            Error::TimedOut => ETIMEDOUT,
            Error::ShutDown => EPIPE,
            Error::WouldBlock => EAGAIN,
            Error::NotConnected => ENOTCONN,
            Error::System(rel4::Error::InvalidInput(_)) => EINVAL,
            _ => ENETDOWN,
        }
    }
}
