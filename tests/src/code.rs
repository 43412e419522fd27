//! Machine code as bytes, for programs that a test loads itself.

/// The bytes that these lines assemble to. They must not use the labels 8 and 9.
#[macro_export]
macro_rules! machine_code {
    ($($line:literal),* $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: only the two `lla` run, and what lies between the labels is constant.
        unsafe {
            core::arch::asm!(
                ".pushsection .rodata.machine_code, \"a\"",
                ".option push",
                ".option norelax",
                ".balign 8",
                "8:",
                $($line,)*
                "9:",
                ".option pop",
                ".popsection",
                "lla {start}, 8b",
                "lla {end}, 9b",
                start = out(reg) start,
                end = out(reg) end,
            );
            core::slice::from_raw_parts(start, end.addr() - start.addr())
        }
    }};
}
