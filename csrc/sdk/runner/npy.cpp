#include "csrc/sdk/runner/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <istream>
#include <ostream>
#include <utility>

namespace npu::runner {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 64 << 10;
// In the order of DType.
constexpr std::array<std::string_view, kDTypeBytes.size()> kCodes{"b1", "u1", "i1", "i2", "i4",
                                                                  "i8", "f2", "V2", "f4", "f8"};

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument(problem);
}

// A header may promise more than the file has, so memory grows with what arrives.
std::vector<std::byte> read_bytes(std::istream& in, size_t count) {
  std::vector<std::byte> bytes;
  while (bytes.size() < count) {
    const size_t done = bytes.size();
    bytes.resize(std::min(count, std::max<size_t>(2 * done, 1 << 20)));
    in.read(reinterpret_cast<char*>(&bytes[done]), static_cast<std::streamsize>(bytes.size() - done));
    require(in.good(), "it is truncated");
  }
  return bytes;
}

std::string read_text(std::istream& in, size_t count) {
  const std::vector<std::byte> bytes = read_bytes(in, count);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The Python literals of a header.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) { check(accept(token)); }
  bool is_done() {
    skip_spaces();
    return rest_.empty();
  }

  std::string_view text() {
    const char quote = accept("'") ? '\'' : '"';
    check(quote == '\'' || accept("\""));
    const size_t end = rest_.find(quote);
    check(end != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  int64_t integer() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    check(error == std::errc());
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's.
    return value;
  }

  // Calls `read` for each element, up to `close`.
  void list(std::string_view close, const auto& read) {
    while (!accept(close)) {
      read();
      if (!accept(",")) return expect(close);
    }
  }

  static void check(bool holds) { require(holds, "its header is malformed"); }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n"))); }

  std::string_view rest_;
};

struct Header {
  std::optional<DType> dtype;
  bool is_big_endian = false;
  std::optional<bool> is_column_major;
  std::optional<Dims> sizes;
};

void parse_type(Literals& literals, Header& header) {
  require(!literals.accept("["), "it has a structured dtype");
  std::string_view code = literals.text();
  header.is_big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto* found = std::ranges::find(kCodes, code);
  const bool is_printable = code.size() < 16 && std::ranges::all_of(code, [](char c) { return c >= ' ' && c <= '~'; });
  require(found != kCodes.end(), "the NPU does not have its dtype, '" + std::string(is_printable ? code : "?") + "'");
  header.dtype = static_cast<DType>(found - kCodes.begin());
}

Header parse_header(std::string_view text) {
  Header header;
  Literals literals(text);
  literals.expect("{");
  literals.list("}", [&] {
    const std::string_view key = literals.text();
    literals.expect(":");
    if (key == "descr") {
      parse_type(literals, header);
    } else if (key == "fortran_order") {
      header.is_column_major = literals.accept("True");
      if (!*header.is_column_major) literals.expect("False");
    } else {
      Literals::check(key == "shape" && literals.accept("("));
      Dims& sizes = header.sizes.emplace();
      literals.list(")", [&] { sizes.push_back(literals.integer()); });
    }
  });
  Literals::check(literals.is_done() && header.dtype && header.is_column_major && header.sizes);
  return header;
}

void to_row_major(Array& array) {
  const Dims& sizes = array.type.sizes;
  Dims strides = contiguous_strides(Dims(sizes.rbegin(), sizes.rend()));
  std::ranges::reverse(strides);
  const int64_t width = size_bytes(array.type.dtype);
  std::vector<std::byte> ordered(array.bytes.size());
  for (int64_t index = 0; index < std::ssize(ordered) / width; ++index) {
    std::memcpy(&ordered[index * width], &array.bytes[offset_of(index, sizes, strides) * width], width);
  }
  array.bytes = std::move(ordered);
}

}  // namespace

Array read_npy(std::istream& in) {
  require(in.peek() != std::istream::traits_type::eof(), "it is empty, or cannot be read");
  std::string start(kMagic.size(), ' ');
  in.read(start.data(), std::ssize(start));
  require(start == kMagic, "it is not a .npy file");
  const std::string version = read_text(in, 2);
  require(version[0] >= 1 && version[0] <= 3 && version[1] == 0, "its version is not 1.0, 2.0 or 3.0");
  uint32_t length = 0;
  const std::vector<std::byte> length_bytes = read_bytes(in, version[0] == 1 ? 2 : 4);
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  require(length <= kMaxHeaderBytes, "its header is over 64 KiB");
  const Header header = parse_header(read_text(in, length));
  const std::optional<int64_t> total_bytes = tensor_bytes(*header.dtype, *header.sizes);
  require(total_bytes.has_value(), "its shape has a negative size, over 64 axes or over 2^48 elements");

  Array array{{*header.dtype, *header.sizes}, read_bytes(in, *total_bytes)};
  require(in.peek() == std::istream::traits_type::eof(), "it has bytes after its array");
  const int64_t width = size_bytes(*header.dtype);
  for (auto element = array.bytes.begin(); header.is_big_endian && element != array.bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
  if (*header.is_column_major) to_row_major(array);
  return array;
}

void write_npy(std::ostream& out, const Array& array) {
  const auto& [dtype, sizes] = array.type;
  if (dtype == DType::kBf16) {
    Array wide{{DType::kF32, sizes}, std::vector<std::byte>(2 * array.bytes.size())};
    for (size_t at = 0; at < array.bytes.size(); at += 2) std::memcpy(&wide.bytes[2 * at + 2], &array.bytes[at], 2);
    return write_npy(out, wide);
  }
  std::string header = size_bytes(dtype) == 1 ? "{'descr': '|" : "{'descr': '<";
  header.append(kCodes[static_cast<size_t>(dtype)]).append("', 'fortran_order': False, 'shape': (");
  for (const int64_t size : sizes) header.append(std::to_string(size)).append(", ");
  header += "), }";
  constexpr int64_t kPrefixBytes = kMagic.size() + 4;
  header.resize(round_up(kPrefixBytes + std::ssize(header) + 1, 64) - kPrefixBytes - 1, ' ');
  header += '\n';
  out << kMagic << '\1' << '\0' << static_cast<char>(header.size() & 255) << static_cast<char>(header.size() >> 8)
      << header;
  out.write(reinterpret_cast<const char*>(array.bytes.data()), *tensor_bytes(dtype, sizes));
}

}  // namespace npu::runner
