// One column of the array: 8 cells, each with the weight in use and the next one, and the sums of a group's 8 pixels.
module npu_column (
    input  logic        clock,
    input  logic        shift,        // Takes in `weight`, as the next row of the next block.
    input  logic [ 7:0] weight,
    input  logic        swap,         // Puts that block to use.
    input  logic        add,          // Adds a pixel's products to its sum, or with `restart` to `first_sum`.
    input  logic [71:0] differences,
    input  logic        restart,
    input  logic [31:0] first_sum,
    output logic [31:0] sum           // That of the pixel before. It wraps around.
);
  logic [63:0] weights;
  // verilator tracing_off
  logic [63:0] next_weights;
  logic [255:0] sums;  // They go round, so the lowest is the present pixel's.
  // verilator tracing_on
  assign sum = sums[255:224];

  function automatic logic [31:0] dot(input logic [71:0] left, input logic [63:0] right);
    logic signed [19:0] total;
    logic signed [16:0] product;
    total = 0;
    for (int r = 0; r < 8; r++) begin
      product = $signed(left[9*r+:9]) * $signed(right[8*r+:8]);
      total   = total + 20'(product);
    end
    dot = {{12{total[19]}}, total};
  endfunction

  always_ff @(posedge clock) begin
    if (shift) next_weights <= {weight, next_weights[63:8]};
    if (swap) weights <= next_weights;
    if (add) sums <= {(restart ? first_sum : sums[31:0]) + dot(differences, weights), sums[255:32]};
  end
endmodule
