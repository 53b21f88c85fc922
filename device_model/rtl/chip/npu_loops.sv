// The loops of a pass, from the outermost: 8 columns, a group of 8 pixels, a tap, 8 channels, and a pixel of the group.
// A turn of the innermost loop is a cycle, and all 8 are a block.
module npu_loops (
    input  logic                        clock,
    input  logic                        clear,
    input  logic                        start,
    // verilator lint_off UNUSEDSIGNAL
    input        npu_pkg::array_pass_t  pass,
    // verilator lint_on UNUSEDSIGNAL
    input  logic [                31:0] watchdog,
    output logic                        valid,
    output logic                        expired,
    output       npu_work::work_t       work,
    output logic [                15:0] weights_at
);
  logic [2:0] step;
  logic [7:0] tap_y, tap_x;
  logic [15:0] column, group, channel, columns_left, pixels_left, channels_left, weights_offset;
  logic [31:0] blocks;
  logic ends_tap, ends_taps_line, ends_group, ends_columns, ends_pass;
  assign columns_left = pass.columns - column;
  assign pixels_left = pass.pixels - group;
  assign channels_left = pass.channels - channel;
  assign ends_tap = channels_left <= 8;
  assign ends_taps_line = ends_tap && tap_x + 8'd1 == pass.taps_x;
  assign ends_group = ends_taps_line && tap_y + 8'd1 == pass.taps_y;
  assign ends_columns = ends_group && pixels_left <= 8;
  assign ends_pass = ends_columns && columns_left <= 8;

  // A pixel's place: along its line, the line in its image, that image's address, and that of the line of results.
  logic [63:0] place, next_place, group_place, first_place;
  logic [15:0] along, line, image, out_line;
  assign {along, line, image, out_line} = place;
  assign first_place = {16'd0, pass.first_line, pass.image, pass.out};
  assign next_place =
      along + 16'd1 != pass.line_pixels ? {along + 16'd1, line, image, out_line} :
      line + 16'd1 != pass.out_height ? {16'd0, line + 16'd1, image, out_line + pass.out_line_pitch} :
      {16'd0, 16'd0, image + pass.image_pitch, out_line + pass.out_line_pitch};

  // Above and left of the image these wrap around, so one comparison finds the padding on both sides.
  logic [15:0] y, x;
  logic is_inside, to_codes;
  assign y = pass.top + line * 16'(pass.stride_y) + 16'(tap_y) * 16'(pass.dilation_y);
  assign x = pass.left + along * 16'(pass.stride_x) + 16'(tap_x) * 16'(pass.dilation_x);
  assign is_inside = y < pass.height && x < pass.width;
  assign to_codes = (32'(pass.flags) & npu_pkg::PASS_TO_CODES) != 0;

  assign weights_at = pass.weights + column + weights_offset;
  assign work.step = step;
  assign work.first = channel == 0 && tap_x == 0 && tap_y == 0;
  assign work.last = ends_group;
  assign work.live = 16'(step) < pixels_left;
  assign work.channels = !is_inside ? 8'h00 : ends_tap ? ~(8'hFF << channels_left[3:0]) : 8'hFF;
  assign work.columns = columns_left < 8 ? columns_left[3:0] : 4'd8;
  assign work.column = column;
  assign work.image_at = image + y * pass.line_pitch + x * pass.pixel_pitch + channel;
  assign work.sums_at = pass.sums + (((group + 16'(step)) * pass.columns + column) << 2);
  assign work.out_at = out_line + along * pass.out_pitch + (to_codes ? column : column << 2);

  always_ff @(posedge clock) begin
    if (valid) begin
      step  <= step + 1;
      place <= next_place;
      if (16'(step) < channels_left) weights_offset <= weights_offset + pass.columns;
    end
    if (valid && step == 7) begin
      blocks  <= blocks + 1;
      channel <= ends_tap ? '0 : channel + 8;
      if (ends_tap) tap_x <= ends_taps_line ? '0 : tap_x + 1;
      if (ends_taps_line) tap_y <= ends_group ? '0 : tap_y + 1;
      if (ends_group) weights_offset <= '0;
      if (ends_columns) begin
        {place, group_place} <= {first_place, first_place};
        group <= '0;
        column <= column + 8;
      end else if (ends_group) begin
        group_place <= next_place;
        group <= group + 8;
      end else begin
        place <= group_place;
      end
      if (ends_pass) valid <= 0;
      else if (watchdog != 0 && blocks + 1 >= watchdog) {valid, expired} <= 2'b01;
    end
    if (start) begin
      valid <= pass.pixels != 0;
      {expired, step, tap_y, tap_x, column, group, channel, weights_offset, blocks} <= '0;
      {place, group_place} <= {first_place, first_place};
    end
    if (clear) valid <= 0;
  end
endmodule
