// The range check: whether some window holds all of a range, and allows its use.
module npu_windows (
    input  logic [127:0] window_bases,
    input  logic [127:0] window_sizes,
    input  logic [  3:0] window_writable,
    input  logic [ 63:0] range_address,
    input  logic [ 63:0] range_bytes,
    input  logic         range_writes,
    output logic         range_allowed
);
  logic [32:0] range_end;
  logic [3:0] holds;
  assign range_end = 33'(range_address[31:0]) + 33'(range_bytes[31:0]);

  for (genvar w = 0; w < 4; w++) begin : windows
    logic [31:0] base;
    logic [32:0] limit;
    logic is_open;
    assign base = window_bases[32*w+:32];
    assign limit = 33'(base) + 33'(window_sizes[32*w+:32]);
    assign is_open = limit != 33'(base) && limit <= 33'h1_0000_0000 && (window_writable[w] || !range_writes);
    assign holds[w] = is_open && range_address[31:0] >= base && range_end <= limit;
  end

  assign range_allowed = holds != 0 && range_address[63:32] == 0 && range_bytes[63:32] == 0;
endmodule
