OUTPUT_ARCH(riscv)
ENTRY(rel4_kernel_entry)

/* The kernel runs in its window on physical memory, whose address the entry code exports. */
LOAD_ADDRESS = 0x80200000;

SECTIONS {
    . = rel4_kernel_window + LOAD_ADDRESS;

    /* QEMU chains translated code only within a page, so the hot paths are kept together. */
    .text : AT(LOAD_ADDRESS) {
        rel4_kernel_start = .;
        KEEP(*(.text.entry))
        *(.text.*6kernel4trap6handle*)
        /* The order within a line is the compiler's, and `schedule` must fit in the first page. */
        *(.text.*21switch_extended_state*)
        *(.text.*8schedule17*)
        *(.text.*12change_space*)
        *(.text.*15general_syscall* .text.*12send_syscall* .text.*15receive_syscall*)
        *(.text.*6kernel5sleep* .text.*6kernel12notification* .text.*6kernel5space*)
        *(.text.*6kernel3ipc* .text.*6kernel5batch* .text.*6kernel6worker*)
        *(.text .text.*)
    }
    .rodata : ALIGN(4096) { *(.rodata .rodata.* .srodata .srodata.*) }

    /* A store to a page that holds code is very slow under QEMU. */
    .data : ALIGN(4096) { *(.sdata .sdata.* .data .data.*) }
    .bss : { *(.sbss .sbss.* .bss .bss.*) }
    rel4_kernel_end = ALIGN(4096);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
