/* Arm's MPS2 board with the AN385 image, a Cortex-M3. */
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 16K /* both far less than it has, as a budget */
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 8K
}

ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
    .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > CODE
    .bss : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM
    data_image = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
    ASSERT(stack_top - bss_end >= 2K, "no room for the stack")
    /DISCARD/ : { *(.ARM.exidx*) }
}
