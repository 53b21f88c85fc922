// The core starts here, and comes here for each trap. The kernel's stack is in mscratch while the application runs.
  .section .start, "ax"
  .globl _start
_start:
  la sp, kernel_stack
  csrw mscratch, sp
  la t0, trap
  csrw mtvec, t0
  call start_kernel
  la sp, user_stack
  mret

// The registers that a C function may change. The first four are kernel.c's `struct frame`.
.macro each_register action
  .set place, 0
  .irp name, a0, a1, a2, a3, a4, a5, a6, a7, t0, t1, t2, t3, t4, t5, t6, ra
    \action \name, place(sp)
    .set place, place + 4
  .endr
.endm

  .balign 4
trap:
  csrrw sp, mscratch, sp
  addi sp, sp, -64
  each_register sw
  mv a0, sp
  call handle_trap
  each_register lw
  addi sp, sp, 64
  csrrw sp, mscratch, sp
  mret
