// Takes one command at a time from the rings, checks it, and runs it. It does copies and writes itself, and starts the
// DMA engine and the array for a tile.
module npu_sequencer (
    input  logic                                clock,
    input  logic                                clear,
    input  logic                                enable,
    input  logic                                may_start,
    input  logic [                       127:0] published,
    input  logic [                       127:0] completed,
    output logic                                running,
    output logic                                queue,
    input  logic [                        31:0] ring,
    input  logic [                         3:0] ring_log2,
    output logic                                finish,
    output logic [                        63:0] ticket,
    output logic                                failed,
    output logic [                         2:0] fault,
    // To the range check.
    output logic [                        63:0] range_address,
    output logic [                        63:0] range_bytes,
    output logic                                range_writes,
    input  logic                                range_allowed,
    // To memory.
    output logic                                own_valid,
    input  logic                                mem_ready,
    output logic                                own_write,
    output logic [                        31:0] own_address,
    output logic [                         3:0] own_bytes,
    output logic [                        63:0] own_data,
    input  logic                                mem_answer,
    input  logic [                        63:0] mem_read_data,
    // To the engines. The tile stays as it is until they are done.
    output logic                                start,
    output logic [5*npu_pkg::TRANSFER_BITS-1:0] transfers,
    output logic [                         4:0] has_transfer,
    output       npu_pkg::array_pass_t          pass,
    input  logic                                dma_busy,
    input  logic                                array_busy,
    input  logic                                expired
);
  localparam int WORDS = npu_pkg::TILE_COMMAND_BITS / 64;

  typedef enum logic [3:0] {
    IDLE,
    FETCH,       // Reads `wanted` words of the ring, and goes to `after_fetch`.
    HEADER,
    NEXT,        // Chooses between another dependency and the payload.
    DEPENDENCY,
    DECODE,
    RANGES,      // Checks one in each cycle.
    START,
    RUN,
    READ,        // These two move up to 8 bytes of a copy or a write.
    WRITE,
    FINISH
  } state_t;
  state_t state, after_fetch;

  // Which queue is next. If a command waits for the other queue, that one runs a command, and the first is read again.
  logic turn, current, other_waits, chosen;
  logic [1:0] has_work;
  assign has_work = {published[127:64] != completed[127:64], published[63:0] != completed[63:0]};
  assign chosen = has_work[turn] ? turn : !turn;
  assign running = state != IDLE || (may_start && has_work != 0);
  assign queue = state == IDLE ? chosen : current;
  assign finish = state == FINISH;
  assign start = state == START;

  // A ring has under 2^16 words, so 16 bits serve for positions in it and for counts.
  logic [15:0] position, wanted, asked, arrived, left, dependencies;
  logic [31:0] kind;
  logic [64*WORDS-1:0] words;  // The last fetch. What it did not reach is zero.
  logic has_newer_fields;  // It went on past `words`, and found something there.
  logic [63:0] word0, word1, word2, done, queued;
  npu_pkg::command_header_t header;
  assign {word2, word1, word0} = words[191:0];
  assign header = word0;
  assign {pass, transfers} = words;
  assign done = completed[64*current+:64];
  assign queued = published[64*current+:64] - done;

  logic [4:0] is_bad_transfer;
  logic is_bad_pass, is_well_formed;
  for (genvar t = 0; t < 5; t++) begin : slots
    npu_transfer_check check (
        .transfer(transfers[npu_pkg::TRANSFER_BITS*t+:npu_pkg::TRANSFER_BITS]),
        .is_present(has_transfer[t]),
        .is_bad(is_bad_transfer[t])
    );
  end
  assign is_bad_pass = pass.pixels != 0 && (pass.columns == 0 || pass.channels == 0 || pass.taps_y == 0 ||
      pass.taps_x == 0 || pass.line_pixels == 0 || pass.first_line >= pass.out_height ||
      32'(pass.flags) >= (npu_pkg::PASS_TO_CODES | npu_pkg::PASS_TO_FLOATS));
  always_comb
    case (kind)
      npu_pkg::KIND_BARRIER: is_well_formed = left == 0;
      npu_pkg::KIND_COPY: is_well_formed = left == 3;
      npu_pkg::KIND_WRITE: is_well_formed = left >= 2 && word1 <= 64'({left - 16'd2, 3'b0});
      npu_pkg::KIND_TILE: is_well_formed = !has_newer_fields && is_bad_transfer == 0 && !is_bad_pass;
      default: is_well_formed = 0;
    endcase

  // Each command's first range is the one that it writes.
  logic [2:0] slot;
  // verilator lint_off UNUSEDSIGNAL
  npu_pkg::transfer_t transfer;
  // verilator lint_on UNUSEDSIGNAL
  logic [15:0] last_row, last_plane;
  logic is_tile, is_copy, fits_sram, is_in_range, is_last_range;
  logic [63:0] size;
  assign is_tile = kind == npu_pkg::KIND_TILE;
  assign is_copy = kind == npu_pkg::KIND_COPY;
  assign size = is_copy ? word2 : word1;
  npu_slot checked (.*);
  assign {last_row, last_plane} = {transfer.rows - 16'd1, transfer.planes - 16'd1};
  assign range_writes = slot == 0;
  assign range_address = is_tile ? 64'(transfer.address) : slot == 0 ? word0 : word1;
  assign range_bytes = !is_tile ? size :
      64'(last_row) * 64'(transfer.row_stride) + 64'(last_plane) * 64'(transfer.plane_stride) + 64'(transfer.run_bytes);
  assign fits_sram = 48'(transfer.sram) + 48'(transfer.run_bytes) * 48'(transfer.rows) * 48'(transfer.planes) <=
      48'(npu_pkg::RESET_SRAM_BYTES);
  assign is_in_range = is_tile ? transfer.run_bytes == 0 || (range_allowed && fits_sram) : range_allowed;
  assign is_last_range = slot == (is_tile ? 3'd4 : 3'(is_copy));

  // A copy to a higher address starts from its end, in case the ranges overlap.
  logic [31:0] moved, unmoved, piece_at;
  logic [15:0] ring_position;
  logic [3:0] piece_bytes;
  logic is_asked;
  assign unmoved = size[31:0] - moved;
  assign piece_bytes = unmoved < 8 ? unmoved[3:0] : 4'd8;
  assign piece_at = is_copy && word0[31:0] > word1[31:0] ? unmoved - 32'(piece_bytes) : moved;
  assign ring_position = (position + (state == FETCH ? asked : moved[18:3] + 16'd2)) & ~(16'hFFFF << ring_log2);
  assign own_valid = state == FETCH ? asked != wanted : (state == READ || state == WRITE) && !is_asked;
  assign own_write = state == WRITE;
  assign own_bytes = state == FETCH ? 4'd8 : piece_bytes;
  assign own_address = state == WRITE ? word0[31:0] + piece_at :
      state == READ && is_copy ? word1[31:0] + piece_at : ring + 32'({ring_position, 3'b0});

  // What the present state finds wrong.
  logic is_bad_size, is_met, is_malformed;
  assign is_bad_size = header.size_words == 0 || 64'(header.size_words) > queued;
  assign is_met = word1 == 0 || (word0 < 2 && word1 <= completed[64*word0[0]+:64]);
  always_comb
    case (state)
      HEADER:
      is_malformed = is_bad_size || 32'(header.version) != npu_pkg::RESET_VERSION ||
          32'({header.dependency_count, 1'b0}) >= header.size_words;
      DEPENDENCY:
      is_malformed = !is_met && (word0 != 64'(!current) || word1 > published[64*word0[0]+:64] || other_waits);
      DECODE: is_malformed = !is_well_formed;
      default: is_malformed = 0;
    endcase

  always_ff @(posedge clock) begin
    if (state != FETCH) {asked, arrived} <= '0;
    if (state == IDLE || state == NEXT) {words, has_newer_fields} <= '0;

    case (state)
      IDLE:
      if (running) begin
        current <= chosen;
        position <= completed[64*chosen+:16];
        wanted <= 1;
        failed <= 0;
        after_fetch <= HEADER;
        state <= FETCH;
      end
      FETCH: begin
        if (own_valid && mem_ready) asked <= asked + 1;
        if (mem_answer) begin
          for (int w = 0; w < WORDS; w++) if (arrived == 16'(w)) words[64*w+:64] <= mem_read_data;
          if (arrived >= 16'(WORDS) && mem_read_data != 0) has_newer_fields <= 1;
          arrived <= arrived + 1;
          if (arrived + 16'd1 == wanted) state <= after_fetch;
        end
      end
      HEADER: begin
        // If the size is wrong, nothing after it can be trusted.
        ticket <= done + (is_bad_size ? queued : 64'(header.size_words));
        kind <= 32'(header.kind);
        dependencies <= header.dependency_count;
        left <= header.size_words[15:0] - 1;
        position <= position + 1;
        state <= NEXT;
      end
      NEXT: begin
        wanted <= dependencies != 0 ? 16'd2 : is_tile || left < 3 ? left : 16'd3;
        after_fetch <= dependencies != 0 ? DEPENDENCY : DECODE;
        state <= left == 0 ? DECODE : FETCH;
      end
      DEPENDENCY: begin
        dependencies <= dependencies - 1;
        left <= left - 2;
        position <= position + 2;
        if (!is_met) {other_waits, turn} <= {1'b1, !current};
        state <= is_met ? NEXT : IDLE;
      end
      DECODE: begin
        {slot, moved, is_asked} <= '0;
        state <= kind == npu_pkg::KIND_BARRIER ? FINISH : RANGES;
      end
      RANGES:
      if (!is_in_range) begin
        {failed, fault} <= {1'b1, 3'(npu_pkg::FAULT_PAGE_FAULT)};
        state <= FINISH;
      end else if (is_last_range) begin
        state <= is_tile ? START : size == 0 ? FINISH : READ;
      end else begin
        slot <= slot + 1;
      end
      START: state <= RUN;
      RUN:
      if (!dma_busy && !array_busy) begin
        {failed, fault} <= {expired, 3'(npu_pkg::FAULT_WATCHDOG)};
        state <= FINISH;
      end
      READ, WRITE:
      if (!mem_answer) begin
        if (mem_ready) is_asked <= 1;
      end else if (state == READ) begin
        is_asked <= 0;
        own_data <= mem_read_data;
        state <= WRITE;
      end else begin
        is_asked <= 0;
        moved <= moved + 8;
        state <= unmoved <= 8 ? FINISH : READ;
      end
      default: begin
        {other_waits, turn} <= {1'b0, !current};
        state <= IDLE;
      end
    endcase

    if (is_malformed) begin
      {failed, fault} <= {1'b1, 3'(npu_pkg::FAULT_MALFORMED_COMMAND)};
      state <= FINISH;
    end
    if (!enable) {other_waits, turn} <= '0;
    if (clear) state <= IDLE;
  end
endmodule
