/* The application's code and data lie apart from the kernel's, so that it can be given those alone. Memory starts as
   zeros. kernel.c checks these addresses against the bus table. */
SECTIONS {
  .user 0x40000 : { *application.o(.text* .rodata* .data* .bss*) }
  .kernel 0 : { KEEP(*(.start)) *(.text*) *(.rodata* .data* .bss*) }
  kernel_stack = 0x10000;
  user_stack = 0x50000;
}
