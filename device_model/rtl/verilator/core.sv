// VexRiscv, as the board sees it. The core's own buses keep every access in order, so it does nothing for a fence. The
// board reorders writes, and learns of fences from `retiring`.
module core (
    input  logic        clock,
    input  logic        reset,
    input  logic        irq,
    output logic        code_asks,
    output logic [31:0] code_address,
    input  logic        code_ack,
    input  logic [31:0] code_read_data,
    output logic        data_asks,
    output logic        data_writes,
    output logic [31:0] data_address,
    output logic [ 3:0] data_byte_mask,
    output logic [31:0] data_write_data,
    input  logic        data_ack,
    input  logic [31:0] data_read_data,
    output logic [31:0] retiring,
    output logic        sleeps
);
  assign {code_address[1:0], data_address[1:0]} = '0;
  assign retiring = cpu.lastStageIsFiring ? cpu.lastStageInstruction : '0;
  assign sleeps = cpu.CsrPlugin_inWfi;

  VexRiscv cpu (
      .clk(clock),
      .reset,
      .externalResetVector('0),
      .timerInterrupt('0),
      .softwareInterrupt('0),
      .externalInterruptArray(32'(irq)),
      .iBusWishbone_STB(code_asks),
      .iBusWishbone_ADR(code_address[31:2]),
      .iBusWishbone_ACK(code_ack),
      .iBusWishbone_DAT_MISO(code_read_data),
      .iBusWishbone_ERR('0),
      .dBusWishbone_STB(data_asks),
      .dBusWishbone_WE(data_writes),
      .dBusWishbone_ADR(data_address[31:2]),
      .dBusWishbone_SEL(data_byte_mask),
      .dBusWishbone_DAT_MOSI(data_write_data),
      .dBusWishbone_ACK(data_ack),
      .dBusWishbone_DAT_MISO(data_read_data),
      .dBusWishbone_ERR('0)
  );
endmodule
