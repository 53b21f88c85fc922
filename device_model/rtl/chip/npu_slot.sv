// One of a tile's transfers: 0 is the store, and 1 to 4 are the loads. Past them there is none.
module npu_slot (
    input  logic [5*npu_pkg::TRANSFER_BITS-1:0] transfers,
    input  logic [                         2:0] slot,
    output       npu_pkg::transfer_t            transfer
);
  localparam int BITS = npu_pkg::TRANSFER_BITS;

  always_comb
    case (slot)
      0: transfer = transfers[0+:BITS];
      1: transfer = transfers[BITS+:BITS];
      2: transfer = transfers[2*BITS+:BITS];
      3: transfer = transfers[3*BITS+:BITS];
      4: transfer = transfers[4*BITS+:BITS];
      default: transfer = '0;
    endcase
endmodule
