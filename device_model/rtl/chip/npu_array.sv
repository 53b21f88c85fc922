// The weight-stationary array and its pipeline. While 8 pixels stream past one block of weights, the next block comes
// in behind it, a row in each cycle. So work reaches the cells 10 cycles after it asked for its row of weights.
module npu_array (
    input  logic                         clock,
    input  logic                         clear,
    input  logic                         start,
    input        npu_pkg::array_pass_t   pass,
    input  logic [                 31:0] watchdog,
    output logic                         array_busy,
    output logic                         expired,
    // To SRAM.
    output logic                         weights_read,
    output logic [                 15:0] weights_at,
    input  logic [                 63:0] weights_data,
    output logic                         image_read,
    output logic [                 15:0] image_at,
    input  logic [                 63:0] image_data,
    output logic                         sums_read,
    output logic [                 15:0] sums_at,
    input  logic [                255:0] sums_data,
    output logic                         figures_read,  // The columns' scales, and in the next cycle their biases.
    output logic [                 15:0] figures_at,
    input  logic [                255:0] figures_data,
    output logic                         result_write,
    output logic [                 15:0] result_at,
    output logic [                  5:0] result_bytes,
    output logic [                255:0] result_data
);
  // The stages that act, by the cycles since the loops gave the work.
  localparam int SHIFT = 1, READ = 9, SUM = 10, CONVERT = 11, WRITE = 17;

  logic [31:0] flags;
  logic is_signed, starts_sums, ends_sums, to_floats, to_codes, has_scales, has_biases;
  assign flags = 32'(pass.flags);
  assign is_signed = (flags & npu_pkg::PASS_SIGNED_IMAGE) != 0;
  assign starts_sums = (flags & npu_pkg::PASS_STARTS_SUMS) != 0;
  assign ends_sums = (flags & npu_pkg::PASS_ENDS_SUMS) != 0;
  assign to_floats = ends_sums && (flags & npu_pkg::PASS_TO_FLOATS) != 0;
  assign to_codes = ends_sums && (flags & npu_pkg::PASS_TO_CODES) != 0;
  assign has_scales = (flags & npu_pkg::PASS_HAS_SCALES) != 0;
  assign has_biases = (flags & npu_pkg::PASS_HAS_BIASES) != 0;

  npu_work::work_t work;
  npu_loops loops (
      .*,
      .valid(weights_read)
  );

  // Each stage uses a few fields of its work.
  // verilator lint_off UNUSEDSIGNAL
  npu_work::work_t reading, summing, converting, writing;
  // verilator lint_on UNUSEDSIGNAL
  (* mem2reg *) logic [npu_work::BITS-1:0] stages[1:WRITE];
  logic [WRITE:1] valid;
  logic [WRITE:CONVERT] is_result;
  assign {reading, summing} = {stages[READ], stages[SUM]};
  assign {converting, writing} = {stages[CONVERT], stages[WRITE]};
  assign array_busy = weights_read || valid != 0;

  always_ff @(posedge clock) begin
    if (array_busy) begin
      stages[1] <= work;
      for (int s = 2; s <= WRITE; s++) stages[s] <= stages[s-1];
    end
    valid <= clear ? '0 : {valid[WRITE-1:1], weights_read};
    is_result <= clear ? '0 : {is_result[WRITE-1:CONVERT], valid[SUM] && summing.last && summing.live};
  end

  assign {image_read, image_at} = {valid[READ], reading.image_at};
  assign {sums_read, sums_at} = {valid[READ] && reading.first && !starts_sums, reading.sums_at};
  assign figures_read = valid[SUM] && summing.last && summing.step < 2;
  assign figures_at = (summing.step == 0 ? pass.scales : pass.biases) + (summing.column << 2);

  // A byte less the zero point takes 9 bits.
  logic [71:0] differences;
  logic [8:0] zero_point;
  logic [7:0] counted;
  assign counted = summing.channels;
  assign zero_point = {is_signed && pass.zero_point >= 128, pass.zero_point};
  for (genvar r = 0; r < 8; r++) begin : rows
    logic [7:0] code;
    assign code = image_data[8*r+:8];
    assign differences[9*r+:9] = counted[r] ? {is_signed && code[7], code} - zero_point : '0;
  end

  logic [255:0] results;
  logic [63:0] codes;
  for (genvar c = 0; c < 8; c++) begin : columns
    logic [31:0] sum;
    npu_column cells (
        .clock,
        .shift(valid[SHIFT]),
        .weight(weights_data[8*c+:8]),
        .swap(valid[READ] && reading.step == 0),
        .add(valid[SUM]),
        .differences,
        .restart(summing.first),
        .first_sum(starts_sums ? 32'd0 : sums_data[32*c+:32]),
        .sum
    );
    npu_requantizer lane (
        .*,
        .advance(is_result[WRITE-1:CONVERT]),
        .take_scale(valid[CONVERT] && converting.step == 0),
        .take_bias(valid[CONVERT] && converting.step == 1),
        .figure(figures_data[32*c+:32]),
        .result(results[32*c+:32])
    );
    assign codes[8*c+:8] = results[32*c+:8];
  end

  assign result_write = is_result[WRITE];
  assign result_at = ends_sums ? writing.out_at : writing.sums_at;
  assign result_bytes = to_codes ? 6'(writing.columns) : {writing.columns, 2'b0};
  assign result_data = to_codes ? 256'(codes) : results;
endmodule
