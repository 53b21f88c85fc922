// All the state that software sees, apart from SRAM: the registers of docs/reference/bus.md.
module npu_registers (
    input  logic         clock,
    input  logic         reset,
    input  logic         reg_write,
    input  logic [ 11:0] reg_offset,
    input  logic [ 31:0] reg_write_data,
    output logic [ 31:0] reg_read_data,
    output logic         irq,
    output logic         clear,            // Either kind of reset.
    output logic         enable,
    output logic [ 31:0] watchdog,
    output logic [127:0] published,        // 64 bits for each queue.
    output logic [127:0] completed,
    output logic [127:0] window_bases,     // 32 bits for each window.
    output logic [127:0] window_sizes,
    output logic [  3:0] window_writable,
    // The sequencer's queue, and the end of its command.
    input  logic         running,
    input  logic         draining,
    input  logic         queue,
    output logic [ 31:0] ring,
    output logic [  3:0] ring_log2,
    input  logic         finish,
    input  logic [ 63:0] ticket,
    input  logic         failed,
    input  logic [  2:0] fault
);
  logic [31:0] offset, value;
  assign offset = 32'(reg_offset);
  assign value  = reg_write_data;
  assign clear  = reset || (reg_write && offset == npu_pkg::REG_CONTROL && (value & npu_pkg::CONTROL_RESET) != 0);

  logic [63:0] rings, queue_reads;
  logic [7:0] ring_log2s;
  logic [1:0] drained, refused;
  assign ring = rings[32*queue+:32];
  assign ring_log2 = ring_log2s[4*queue+:4];

  for (genvar q = 0; q < 2; q++) begin : queues
    logic [31:0] field, address, first_fault, fault_ticket, added;
    logic [63:0] head, tail;
    logic [3:0] log2;
    logic ends, rings_bell, clears_fault;
    assign field = offset - (npu_pkg::QUEUES_AT + q * npu_pkg::QUEUE_PITCH);
    assign ends = finish && queue == 1'(q);
    assign rings_bell = reg_write && field == npu_pkg::QUEUE_DOORBELL;
    assign clears_fault = reg_write && field == npu_pkg::QUEUE_FAULT;
    assign added = value - head[31:0];
    assign refused[q] = rings_bell && 33'(head - tail) + 33'(added) > 33'd1 << log2;
    assign drained[q] = ends && ticket == head;
    assign {published[64*q+:64], completed[64*q+:64]} = {head, tail};
    assign {rings[32*q+:32], ring_log2s[4*q+:4]} = {address, log2};

    always_ff @(posedge clock) begin
      if (reg_write && field == npu_pkg::QUEUE_RING) address <= {value[31:3], 3'b0};
      if (reg_write && field == npu_pkg::QUEUE_RING_LOG2) log2 <= value[3:0];
      if (rings_bell && !refused[q]) head <= head + 64'(added);
      if (ends) tail <= ticket;
      if (clears_fault) {first_fault, fault_ticket} <= '0;
      if (ends && failed && (first_fault == 0 || clears_fault)) begin
        first_fault  <= 32'(fault) + 1;
        fault_ticket <= ticket[31:0];
      end
      if (clear) {address, log2, head, tail, first_fault, fault_ticket} <= '0;
    end

    assign queue_reads[32*q+:32] =
        field == npu_pkg::QUEUE_RING ? address :
        field == npu_pkg::QUEUE_RING_LOG2 ? 32'(log2) :
        field == npu_pkg::QUEUE_DOORBELL ? head[31:0] :
        field == npu_pkg::QUEUE_COMPLETED ? tail[31:0] :
        field == npu_pkg::QUEUE_FAULT ? first_fault :
        field == npu_pkg::QUEUE_FAULT_TICKET ? fault_ticket : '0;
  end

  logic [127:0] window_reads;
  for (genvar w = 0; w < 4; w++) begin : windows
    logic [31:0] field, base, size;
    logic writable;
    assign field = offset - (npu_pkg::WINDOWS_AT + w * npu_pkg::WINDOW_PITCH);
    assign {window_bases[32*w+:32], window_sizes[32*w+:32], window_writable[w]} = {base, size, writable};

    always_ff @(posedge clock) begin
      if (reg_write && field == npu_pkg::WINDOW_BASE) base <= value;
      if (reg_write && field == npu_pkg::WINDOW_SIZE) size <= value;
      if (reg_write && field == npu_pkg::WINDOW_WRITABLE) writable <= value[0];
      if (clear) {base, size, writable} <= '0;
    end

    assign window_reads[32*w+:32] =
        field == npu_pkg::WINDOW_BASE ? base :
        field == npu_pkg::WINDOW_SIZE ? size :
        field == npu_pkg::WINDOW_WRITABLE ? 32'(writable) : '0;
  end

  logic [3:0] irq_status, irq_enable, raised, acknowledged;
  logic [31:0] fault_count, busy_cycles, status;
  assign raised = 4'(drained * npu_pkg::IRQ_DRAINED) | (finish && failed ? 4'(npu_pkg::IRQ_FAULT) : '0) |
      (refused != 0 ? 4'(npu_pkg::IRQ_REFUSED) : '0);
  assign acknowledged = reg_write && offset == npu_pkg::REG_IRQ_STATUS ? value[3:0] : '0;
  assign irq = (irq_status & irq_enable) != 0;
  assign status = (running || draining ? npu_pkg::STATUS_BUSY : '0) |
      (running && queue ? npu_pkg::STATUS_SECOND_QUEUE : '0);

  always_ff @(posedge clock) begin
    if (reg_write && offset == npu_pkg::REG_CONTROL) enable <= (value & npu_pkg::CONTROL_ENABLE) != 0;
    if (reg_write && offset == npu_pkg::REG_IRQ_ENABLE) irq_enable <= value[3:0];
    if (reg_write && offset == npu_pkg::REG_WATCHDOG) watchdog <= value;
    irq_status <= irq_status & ~acknowledged | raised;
    if (finish && failed) fault_count <= fault_count + 1;
    if (running) busy_cycles <= busy_cycles + 1;
    if (clear) {enable, irq_enable, watchdog, irq_status, fault_count, busy_cycles} <= '0;
  end

  always_comb
    case (offset)
      npu_pkg::REG_ID: reg_read_data = npu_pkg::RESET_ID;
      npu_pkg::REG_VERSION: reg_read_data = npu_pkg::RESET_VERSION;
      npu_pkg::REG_FEATURES: reg_read_data = npu_pkg::RESET_FEATURES;
      npu_pkg::REG_TILE_WORDS: reg_read_data = npu_pkg::RESET_TILE_WORDS;
      npu_pkg::REG_SRAM_BYTES: reg_read_data = npu_pkg::RESET_SRAM_BYTES;
      npu_pkg::REG_QUEUES: reg_read_data = npu_pkg::RESET_QUEUES;
      npu_pkg::REG_WINDOWS: reg_read_data = npu_pkg::RESET_WINDOWS;
      npu_pkg::REG_CONTROL: reg_read_data = enable ? npu_pkg::CONTROL_ENABLE : '0;
      npu_pkg::REG_STATUS: reg_read_data = status;
      npu_pkg::REG_IRQ_STATUS: reg_read_data = 32'(irq_status);
      npu_pkg::REG_IRQ_ENABLE: reg_read_data = 32'(irq_enable);
      npu_pkg::REG_WATCHDOG: reg_read_data = watchdog;
      npu_pkg::REG_FAULT_COUNT: reg_read_data = fault_count;
      npu_pkg::REG_BUSY_CYCLES: reg_read_data = busy_cycles;
      default:
      reg_read_data = queue_reads[31:0] | queue_reads[63:32] | window_reads[31:0] | window_reads[63:32] |
          window_reads[95:64] | window_reads[127:96];
    endcase
endmodule
