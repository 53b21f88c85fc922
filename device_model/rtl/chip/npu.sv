// The NPU. docs/reference/queue-abi.md specifies it, and docs/internals/rtl.md describes its parts.
module npu (
    input  logic        clock,
    input  logic        reset,           // Synchronous. Memory must be reset with it.
    // The registers. A read is answered in the same cycle, and changes nothing.
    input  logic        reg_write,
    input  logic [11:0] reg_offset,
    input  logic [31:0] reg_write_data,
    output logic [31:0] reg_read_data,
    output logic        irq,
    // Memory takes 1 to 8 bytes at any address, when `mem_valid` and `mem_ready` are both high. It performs and
    // answers reads and writes in their order, each in some later cycle.
    output logic        mem_valid,
    input  logic        mem_ready,
    output logic        mem_write,
    output logic [31:0] mem_address,
    output logic [ 3:0] mem_bytes,
    output logic [63:0] mem_write_data,
    input  logic        mem_answer,
    input  logic [63:0] mem_read_data
);
  logic clear, enable, running, queue, finish, failed;
  logic [31:0] watchdog;
  logic [127:0] published, completed, window_bases, window_sizes;
  logic [3:0] window_writable, ring_log2;
  logic [31:0] ring;
  logic [63:0] ticket;
  logic [2:0] fault;

  // A reset through the registers leaves answers on their way, so no command starts until they have come.
  logic [19:0] unanswered;
  always_ff @(posedge clock) unanswered <= reset ? '0 : unanswered + 20'(mem_valid && mem_ready) - 20'(mem_answer);

  npu_registers registers (
      .*,
      .draining(unanswered != 0)
  );

  logic [63:0] range_address, range_bytes;
  logic range_writes, range_allowed;
  npu_windows windows (.*);

  logic start, dma_busy, array_busy, expired;
  logic [5*npu_pkg::TRANSFER_BITS-1:0] transfers;
  logic [4:0] has_transfer;
  npu_pkg::array_pass_t pass;
  logic own_valid, own_write, dma_valid, dma_write;
  logic [31:0] own_address, dma_address;
  logic [3:0] own_bytes, dma_bytes;
  logic [63:0] own_data, dma_data;
  npu_sequencer sequencer (
      .*,
      .may_start(enable && unanswered == 0)
  );

  // The sequencer waits while a tile runs, so the two never ask at once.
  assign mem_valid = own_valid || dma_valid;
  assign {mem_write, mem_address, mem_bytes, mem_write_data} =
      dma_valid ? {dma_write, dma_address, dma_bytes, dma_data} : {own_write, own_address, own_bytes, own_data};

  logic store_read, load_write, weights_read, image_read, sums_read, figures_read, result_write;
  logic [15:0] store_at, load_at, weights_at, image_at, sums_at, figures_at, result_at;
  logic [3:0] load_bytes;
  logic [5:0] result_bytes;
  logic [63:0] weights_data, image_data;
  logic [255:0] sums_data, figures_data, result_data;
  npu_dma dma (.*);
  npu_array array (.*);

  // Only the sums and the figures use the whole width of their ports.
  // verilator lint_off UNUSEDSIGNAL
  // verilator tracing_off
  logic [191:0] spare_store, spare_weights, spare_image;
  // verilator tracing_on
  // verilator lint_on UNUSEDSIGNAL
  npu_sram #(
      .READERS(5),
      .WRITERS(2)
  ) sram (
      .clock,
      .read({store_read, weights_read, image_read, sums_read, figures_read}),
      .read_at({store_at, weights_at, image_at, sums_at, figures_at}),
      .read_data({spare_store, dma_data, spare_weights, weights_data, spare_image, image_data, sums_data,
                  figures_data}),
      .write({load_write, result_write}),
      .write_at({load_at, result_at}),
      .write_bytes({6'(load_bytes), result_bytes}),
      .write_data({256'(mem_read_data), result_data})
  );
endmodule
