// The strided DMA engine. It asks for piece after piece without waiting. Memory answers in order, so a second walk
// through the same pieces tells where each answer belongs.
module npu_dma (
    input  logic                                clock,
    input  logic                                clear,
    input  logic                                start,
    input  logic [5*npu_pkg::TRANSFER_BITS-1:0] transfers,
    input  logic [                         4:0] has_transfer,
    output logic                                dma_busy,
    // To memory. A store's bytes come straight from SRAM's port, which holds them until the next read.
    output logic                                dma_valid,
    input  logic                                mem_ready,
    output logic                                dma_write,
    output logic [                        31:0] dma_address,
    output logic [                         3:0] dma_bytes,
    input  logic                                mem_answer,
    // To SRAM.
    output logic                                store_read,
    output logic [                        15:0] store_at,
    output logic                                load_write,
    output logic [                        15:0] load_at,
    output logic [                         3:0] load_bytes
);
  logic advance, valid, is_store;
  logic [31:0] address;
  logic [3:0] bytes;
  assign advance = !dma_valid || mem_ready;
  assign store_read = advance && valid && is_store;
  npu_pieces questions (
      .*,
      .sram_at(store_at)
  );

  always_ff @(posedge clock) begin
    if (advance) {dma_valid, dma_write, dma_address, dma_bytes} <= {valid, is_store, address, bytes};
    if (clear) dma_valid <= 0;
  end

  logic answers_store;
  logic [31:0] unused_address;
  assign load_write = dma_busy && mem_answer && !answers_store;
  npu_pieces answers (
      .*,
      .advance(mem_answer),
      .valid(dma_busy),
      .is_store(answers_store),
      .address(unused_address),
      .sram_at(load_at),
      .bytes(load_bytes)
  );
endmodule
