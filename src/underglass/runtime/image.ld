/* Two segments, code and data, linked at address 0. */
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); }
SECTIONS {
    . = 0;
    .text : { *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.*) } :code
    .rela.dyn : { *(.rela.*) } :code
    .dynsym : { *(.dynsym) } :code
    .dynstr : { *(.dynstr) } :code
    .gnu.hash : { *(.gnu.hash) *(.hash) } :code
    . = ALIGN(4096);
    .data : { *(.data .data.* .got .got.plt) } :data
    .dynamic : { *(.dynamic) } :data
    .bss : { *(.bss .bss.* COMMON) } :data
    /DISCARD/ : { *(.eh_frame* .note* .comment .interp .sframe) }
}
