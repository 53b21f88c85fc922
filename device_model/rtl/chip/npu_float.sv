// IEEE 754 float32, with subnormals, rounded to nearest with ties to even. Every NaN that comes out is the same.
package npu_float;
  localparam logic [31:0] NAN = 32'h7FC0_0000;
  localparam logic [30:0] INFINITE = 31'h7F80_0000;

  // Each of these looks at a part of a float.
  // verilator lint_off UNUSEDSIGNAL
  function automatic logic is_nan(input logic [31:0] a);
    is_nan = a[30:0] > INFINITE;
  endfunction
  function automatic logic [23:0] mantissa(input logic [31:0] a);
    mantissa = {a[30:23] != 0, a[22:0]};
  endfunction
  function automatic logic [9:0] exponent(input logic [31:0] a);
    exponent = a[30:23] == 0 ? 10'd1 : 10'(a[30:23]);
  endfunction
  // verilator lint_on UNUSEDSIGNAL

  // Whatever falls off the end is remembered in the lowest bit.
  function automatic logic [47:0] shift_right(input logic [47:0] bits, input logic [9:0] count);
    shift_right = bits >> count | 48'((bits & ~(48'hFFFF_FFFF_FFFF << count)) != 0);
  endfunction

  // The float nearest to `bits`, whose highest place has the biased exponent `top`.
  function automatic logic [31:0] rounded(input logic sign, input logic signed [9:0] top, input logic [47:0] bits);
    logic signed [9:0] power;
    logic [47:0] normal;
    logic [30:0] magnitude;
    power  = top;
    normal = bits;
    for (int s = 5; s >= 0; s--)
      if (normal >> (48 - (1 << s)) == 0) begin
        normal = normal << (1 << s);
        power  = power - 10'(1 << s);
      end
    if (power < 1) begin
      normal = shift_right(normal, 10'd1 - power);
      power  = 1;
    end
    // The hidden bit carries into the exponent, and so may the rounding.
    magnitude = {power[7:0] - 8'd1, 23'd0} + 31'(normal[47:24]) + 31'(normal[23] && (normal[22:0] != 0 || normal[24]));
    rounded   = {sign, bits == 0 ? 31'd0 : power > 254 ? INFINITE : magnitude};
  endfunction

  function automatic logic [31:0] from_integer(input logic [31:0] a);
    from_integer = rounded(a[31], 10'sd158, {a[31] ? -a : a, 16'd0});
  endfunction

  function automatic logic [31:0] multiply(input logic [31:0] a, input logic [31:0] b);
    if (is_nan(a) || is_nan(b)) multiply = NAN;
    else if (a[30:0] == INFINITE || b[30:0] == INFINITE)
      multiply = a[30:0] == 0 || b[30:0] == 0 ? NAN : {a[31] ^ b[31], INFINITE};
    else multiply = rounded(a[31] ^ b[31], exponent(a) + exponent(b) - 10'd126, 48'(mantissa(a)) * 48'(mantissa(b)));
  endfunction

  function automatic logic [31:0] add(input logic [31:0] a, input logic [31:0] b);
    logic [31:0] greater, lesser;
    logic [47:0] upper, lower, total;
    greater = a[30:0] < b[30:0] ? b : a;
    lesser = a[30:0] < b[30:0] ? a : b;
    upper = {1'b0, mantissa(greater), 23'd0};
    lower = shift_right({1'b0, mantissa(lesser), 23'd0}, exponent(greater) - exponent(lesser));
    total = a[31] == b[31] ? upper + lower : upper - lower;
    if (is_nan(greater) || (lesser[30:0] == INFINITE && a[31] != b[31])) add = NAN;
    else if (greater[30:0] == INFINITE) add = greater;
    else add = rounded(total == 0 ? a[31] && b[31] : greater[31], exponent(greater) + 10'd1, total);
  endfunction

  // Neither is NaN. The two zeros are equal.
  function automatic logic is_less(input logic [31:0] a, input logic [31:0] b);
    is_less = a[31] != b[31] ? a[31] && (a[30:0] | b[30:0]) != 0 : a[31] ? a[30:0] > b[30:0] : a[30:0] < b[30:0];
  endfunction

  function automatic logic [31:0] clamp(input logic [31:0] a, input logic [31:0] least, input logic [31:0] most);
    logic [31:0] raised;
    raised = is_less(a, least) ? least : a;
    clamp  = is_nan(a) || is_nan(least) || is_nan(most) ? NAN : is_less(most, raised) ? most : raised;
  endfunction

  // It saturates at 2^17, which is beyond every code less its zero point.
  function automatic logic signed [18:0] to_integer(input logic [31:0] a);
    logic [47:0] fixed;  // With 24 bits of fraction.
    logic [18:0] whole;
    fixed = shift_right({mantissa(a), 24'd0}, 10'd150 - exponent(a));
    whole = 19'(fixed >> 24) + 19'(fixed[23] && (fixed[22:0] != 0 || fixed[24]));
    if (a[30:23] >= 144) whole = 19'h20000;
    to_integer = a[31] ? -whole : whole;
  endfunction
endpackage
