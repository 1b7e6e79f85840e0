/* Two segments, code and data, linked at address 0. */
PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); }
SECTIONS {
    . = 0;
    .text : { HIDDEN(ug_image_start = .); QUAD(0) *(.text .text.*) } :code
    .rodata : {
        . = ALIGN(4);
        HIDDEN(ug_recoveries = .);
        *(.rodata.recoveries)
        HIDDEN(ug_recoveries_end = .);
        *(.rodata .rodata.*)
    } :code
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
