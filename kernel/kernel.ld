OUTPUT_ARCH(riscv)
ENTRY(rel4_kernel_entry)

SECTIONS {
    /* The kernel runs in its window on physical memory. The entry code exports both addresses. */
    . = rel4_kernel_window + rel4_kernel_address;

    /* QEMU chains translated code only within a page, so the hot paths are kept together. */
    .text : AT(rel4_kernel_address) {
        rel4_kernel_start = .;
        KEEP(*(.text.entry))
        /* The first page: the fast paths of IPC and of Sleep, which switch address space. */
        *(.text.rel4_handle_trap)
        *(.text.*17handle_sleep_fast* .text.*27handle_sleep_with_deadlines*)
        *(.text.*21switch_extended_state*)
        . = ALIGN(4096);
        *(.text.*4trap8schedule*)
        *(.text.*15check_and_enter* .text.*13unload_thread* .text.*16handle_interrupt*)
        *(.text.*7syscall5other* .text.*7syscall5sleep* .text.*9scheduler5sleep*)
        *(.text.*7syscall4send* .text.*7syscall7receive* .text.*3ipc12notification*)
        *(.text.*3ipc8endpoint* .text.*3ipc8transfer8transfer* .text.*9scheduler4wake*)
        *(.text.*6kernel6buffer* .text.*9scheduler6worker* .text.*6vspace9shootdown*)
        *(.text .text.*)
    }
    .rodata : ALIGN(4096) { *(.rodata .rodata.* .srodata .srodata.*) }

    /* A store to a page that holds code is very slow under QEMU. */
    .data : ALIGN(4096) { *(.sdata .sdata.* .data .data.*) }
    .bss : { *(.sbss .sbss.* .bss .bss.*) }
    rel4_kernel_end = ALIGN(4096);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
