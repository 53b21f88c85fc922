// Cuts a tile's transfers into pieces of up to 8 bytes, and gives the next after each `advance`, with no gap.
module npu_pieces (
    input  logic                                clock,
    input  logic                                clear,
    input  logic                                start,
    input  logic [5*npu_pkg::TRANSFER_BITS-1:0] transfers,
    input  logic [                         4:0] has_transfer,
    input  logic                                advance,
    output logic                                valid,
    output logic                                is_store,
    output logic [                        31:0] address,
    output logic [                        15:0] sram_at,
    output logic [                         3:0] bytes
);
  localparam logic [2:0] NONE = 5;

  logic [2:0] slot, next_slot;
  // verilator lint_off UNUSEDSIGNAL
  npu_pkg::transfer_t transfer;
  // verilator lint_on UNUSEDSIGNAL
  npu_slot present (.*);

  logic [4:0] is_ahead;
  assign is_ahead = start ? has_transfer : has_transfer & 5'b11110 << slot;
  assign next_slot = is_ahead[0] ? 0 : is_ahead[1] ? 1 : is_ahead[2] ? 2 : is_ahead[3] ? 3 : is_ahead[4] ? 4 : NONE;

  logic [15:0] in_run, row, plane, moved, unmoved;
  logic [31:0] row_offset, plane_offset;
  logic ends_run, ends_plane, ends_transfer;
  assign unmoved = transfer.run_bytes - in_run;
  assign ends_run = unmoved <= 8;
  assign ends_plane = ends_run && row + 16'd1 == transfer.rows;
  assign ends_transfer = ends_plane && plane + 16'd1 == transfer.planes;

  assign valid = slot != NONE;
  assign is_store = slot == 0;
  assign address = transfer.address + plane_offset + row_offset + 32'(in_run);
  assign sram_at = transfer.sram + moved;
  assign bytes = ends_run ? unmoved[3:0] : 4'd8;

  always_ff @(posedge clock) begin
    if (valid && advance) begin
      moved  <= moved + 16'(bytes);
      in_run <= ends_run ? '0 : in_run + 8;
      if (ends_run) {row, row_offset} <= ends_plane ? '0 : {row + 16'd1, row_offset + transfer.row_stride};
      if (ends_plane) {plane, plane_offset} <= {plane + 16'd1, plane_offset + transfer.plane_stride};
    end
    if (start || (valid && advance && ends_transfer)) begin
      slot <= next_slot;
      {in_run, row, plane, moved, row_offset, plane_offset} <= '0;
    end
    if (clear) slot <= NONE;
  end
endmodule
