// Whether a slot of a tile holds a transfer, and whether that is malformed.
module npu_transfer_check (
    // verilator lint_off UNUSEDSIGNAL
    input        npu_pkg::transfer_t transfer,
    // verilator lint_on UNUSEDSIGNAL
    output logic                     is_present,
    output logic                     is_bad
);
  assign is_present = transfer.run_bytes != 0;
  assign is_bad = is_present && (transfer.rows == 0 || transfer.planes == 0 || transfer.reserved != 0);
endmodule
