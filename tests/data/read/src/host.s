/* What nvcc puts in a host object, for hosts that it does not compile for here. It holds a whole
   program's container, a device link with its one input, and one that the program loads itself. */
    .section .nv_fatbin, READ_ONLY
    .balign 8
whole:
    .incbin "cuda12.4_p75.fatbin"
    .balign 256
linked:
    .incbin "cuda12.4_p80+p90.fatbin"

    .section __nv_relfatbin, READ_ONLY
    .balign 8
relocatable:
    .incbin "cuda12.4_p89.fatbin"

    .section __nv_module_id, READ_ONLY
    .asciz "_module"
    .asciz "def _module"

    .section .nvFatBinSegment, WRITABLE
    .balign 8
    .long 0x466243b1, 2
    .quad linked, 0
    .long 0x466243b1, 1
    .quad whole, 0
    .long 0x466243b1, 1
    .quad relocatable, 0

    .data
    .byte 1
    .incbin "cuda12.4_p90.fatbin"
