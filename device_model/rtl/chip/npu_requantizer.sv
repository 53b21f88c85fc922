// One lane of the output stage: from a sum to a float or a code, in six steps that each take a cycle. The steps are the
// emulator's own, in float32, so that the bits are too.
module npu_requantizer (
    input  logic                        clock,
    // verilator lint_off UNUSEDSIGNAL
    input        npu_pkg::array_pass_t  pass,
    // verilator lint_on UNUSEDSIGNAL
    input  logic                        to_floats,
    input  logic                        to_codes,
    input  logic                        has_scales,
    input  logic                        has_biases,
    input  logic [                 5:0] advance,     // A bit for each step that has a value.
    input  logic                        take_scale,
    input  logic                        take_bias,
    input  logic [                31:0] figure,
    input  logic [                31:0] sum,
    output logic [                31:0] result
);
  logic [31:0] scale, bias, converted, scaled, biased, bounded, in_steps;
  logic rescales;
  assign rescales = to_floats || to_codes;

  function automatic logic [31:0] code_of(input logic [31:0] value, input logic signed [15:0] zero,
                                          input logic signed [15:0] least, input logic signed [15:0] most);
    logic signed [18:0] code;
    code = npu_float::to_integer(value) + 19'(zero);
    if (code < 19'(least)) code = 19'(least);
    if (code > 19'(most)) code = 19'(most);
    code_of = npu_float::is_nan(value) ? 32'd0 : 32'(code);
  endfunction

  always_ff @(posedge clock) begin
    if (take_scale) scale <= has_scales ? figure : pass.scale;
    if (take_bias) bias <= figure;
    if (advance[0]) converted <= rescales ? npu_float::from_integer(sum) : sum;
    if (advance[1]) scaled <= rescales ? npu_float::multiply(converted, scale) : converted;
    if (advance[2]) biased <= rescales && has_biases ? npu_float::add(scaled, bias) : scaled;
    if (advance[3]) bounded <= rescales ? npu_float::clamp(biased, pass.least, pass.most) : biased;
    if (advance[4]) in_steps <= to_codes ? npu_float::multiply(bounded, pass.inverse_step) : bounded;
    if (advance[5]) result <= to_codes ? code_of(in_steps, pass.code_zero, pass.code_least, pass.code_most) : in_steps;
  end
endmodule
