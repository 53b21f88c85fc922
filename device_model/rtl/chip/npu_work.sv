// What goes down the array's pipeline in each cycle: one pixel's share of one block of weights.
package npu_work;
  localparam int BITS = 82;
  typedef struct packed {
    logic [2:0]  step;        // Within the block. It numbers a row of the weights, and also a pixel of the group.
    logic        first;       // Whether this is the group's first block, and whether its last.
    logic        last;
    logic        live;        // Not so for the pixels that fill up the last group.
    logic [7:0]  channels;    // A bit for each of the 8 bytes that counts. Padding has none.
    logic [3:0]  columns;     // How many count.
    logic [15:0] column;      // The first.
    logic [15:0] image_at;
    logic [15:0] sums_at;
    logic [15:0] out_at;
  } work_t;
endpackage
