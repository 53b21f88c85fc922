// 64 KiB in lines of 32 bytes. Even and odd lines are in two banks, so a port reaches 32 bytes at any address, which
// wraps at the end. A read's bytes come in the next cycle, and stay until the port's next read.
// verilator tracing_off
module npu_sram #(
    parameter int READERS = 1,
    parameter int WRITERS = 1
) (
    input  logic                   clock,
    input  logic [    READERS-1:0] read,
    input  logic [ 16*READERS-1:0] read_at,
    output logic [256*READERS-1:0] read_data,
    input  logic [    WRITERS-1:0] write,
    input  logic [ 16*WRITERS-1:0] write_at,
    input  logic [  6*WRITERS-1:0] write_bytes,
    input  logic [256*WRITERS-1:0] write_data
);
  logic [255:0] even[0:1023];
  logic [255:0] odd [0:1023];

  // An address in an odd line runs on into the even line of the next pair.
  function automatic logic [9:0] even_line(input logic [10:0] line);
    even_line = line[10:1] + 10'(line[0]);
  endfunction

  for (genvar r = 0; r < READERS; r++) begin : readers
    logic [255:0] from_even, from_odd;
    logic [5:0] first_byte;
    always_ff @(posedge clock)
      if (read[r]) begin
        from_even  <= even[even_line(read_at[16*r+5+:11])];
        from_odd   <= odd[read_at[16*r+6+:10]];
        first_byte <= read_at[16*r+:6];
      end
    logic [767:0] around;
    assign around = {from_even, from_odd, from_even};
    assign read_data[256*r+:256] = around[{1'b0, first_byte, 3'b0}+:256];
  end

  // The bytes of a pair of lines that a write gives, and which of them count.
  function automatic logic [511:0] placed(input logic [255:0] data, input logic [5:0] first_byte);
    logic [767:0] shifted;
    shifted = 768'(data) << {first_byte, 3'b0};
    placed  = shifted[511:0] | 512'(shifted[767:512]);
  endfunction
  function automatic logic [63:0] chosen(input logic [5:0] count, input logic [5:0] first_byte);
    logic [63:0] ones;
    ones   = ~(64'hFFFF_FFFF_FFFF_FFFF << count);
    chosen = ones << first_byte | ones >> 7'd64 - 7'(first_byte);
  endfunction

  always_ff @(posedge clock)
    for (int w = 0; w < WRITERS; w++)
      if (write[w]) begin : writer
        logic [511:0] data;
        logic [63:0] mask;
        data = placed(write_data[256*w+:256], write_at[16*w+:6]);
        mask = chosen(write_bytes[6*w+:6], write_at[16*w+:6]);
        for (int b = 0; b < 32; b++) begin
          if (mask[b]) even[even_line(write_at[16*w+5+:11])][8*b+:8] <= data[8*b+:8];
          if (mask[32+b]) odd[write_at[16*w+6+:10]][8*b+:8] <= data[256+8*b+:8];
        end
      end
endmodule
