#include "csrc/runtime/deploy/model_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <system_error>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "device_model/isa/fault.h"

namespace npu::runtime {

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

namespace {

static_assert(std::endian::native == std::endian::little && sizeof(ModelHeader) == 64);

constexpr uint64_t kDataOffset = 4096;
constexpr uint64_t kMaxManifestBytes = 256 << 20;
constexpr uint64_t kPieceBytes = 512 << 10;

using HeaderPage = std::array<std::byte, kDataOffset>;

uint64_t checksum_of(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

// The page of a header whose own checksum is 0.
HeaderPage page_of(ModelHeader header) {
  header.header_checksum = 0;
  HeaderPage page{};
  std::memcpy(page.data(), &header, sizeof header);
  return page;
}

[[noreturn]] void throw_errno(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), path);
}

// Opening a pipe that has no writer must not wait for one.
File open_to_read(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, "rb"), std::fclose);
  if (!file) throw_errno(path);
  return file;
}

}  // namespace

void ModelReader::refuse(const std::string& problem) const { throw BadModelFile(path_ + ' ' + problem); }

void ModelReader::read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno(path_);
    if (count == 0) refuse("is truncated");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void ModelReader::read_header() {
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) != 0) throw_errno(path_);
  if (!S_ISREG(status.st_mode)) refuse("is not a regular file");
  const auto file_bytes = static_cast<uint64_t>(status.st_size);
  if (file_bytes == 0) refuse("is empty");
  HeaderPage page{};
  read(0, std::span(page).first(std::min(file_bytes, kDataOffset)));
  if (std::memcmp(page.data(), &header_, std::min(file_bytes, sizeof header_.magic)) != 0) refuse("is not a .npu file");
  if (file_bytes < kDataOffset) refuse("is truncated");
  std::memcpy(&header_, page.data(), sizeof header_);

  // A later format may check its header in another way, so these come before the checksum.
  const auto require_known = [&](bool is_known, const std::string& what) {
    if (!is_known) throw NewerModelFile(path_ + " is damaged, or needs a newer release of torch_npu: it has " + what);
  };
  const auto check_version = [&](const std::string& name, uint32_t version, uint32_t latest) {
    require_known(version <= latest, name + " version " + std::to_string(version) + ", and this one reads up to " +
                                         std::to_string(latest));
  };
  check_version("format", header_.format_version, kFormatVersion);
  check_version("instruction set", header_.isa_version, kIsaVersion);
  require_known(header_.features == 0, "unknown feature bits, " + std::to_string(header_.features));
  std::memset(&page[offsetof(ModelHeader, header_checksum)], 0, sizeof header_.header_checksum);
  if (checksum_of(page) != header_.header_checksum) refuse("is damaged: its header fails its checksum");

  const uint64_t rest = file_bytes - kDataOffset;
  if (header_.data_bytes > rest || header_.manifest_bytes > rest - header_.data_bytes) refuse("is truncated");
  if (header_.data_bytes + header_.manifest_bytes < rest) refuse("is damaged: it has bytes after its end");
  if (header_.manifest_bytes > kMaxManifestBytes || header_.manifest_bytes % sizeof(uint64_t) != 0) {
    refuse("is damaged: its manifest is over 256 MiB, or not whole words");
  }
}

ModelReader::ModelReader(std::string path) : path_(std::move(path)), file_(open_to_read(path_)) {
  read_header();
  std::vector<uint64_t> words(header_.manifest_bytes / sizeof(uint64_t));
  const std::span bytes = std::as_writable_bytes(std::span(words));
  read(kDataOffset + header_.data_bytes, bytes);
  if (checksum_of(bytes) != header_.manifest_checksum) refuse("is damaged: its manifest fails its checksum");
  try {
    manifest_ = Manifest::decode(words, static_cast<int64_t>(header_.data_bytes));
  } catch (const Fault& fault) {
    refuse(std::string("is malformed: ") + fault.what());
  }
}

void ModelReader::read_data(const std::function<void(int64_t, std::span<const std::byte>)>& take) const {
  std::vector<std::byte> buffer(std::min(kPieceBytes, header_.data_bytes));
  Checksum checksum;
  for (uint64_t offset = 0; offset < header_.data_bytes; offset += kPieceBytes) {
    const std::span piece = std::span(buffer).first(std::min(kPieceBytes, header_.data_bytes - offset));
    read(kDataOffset + offset, piece);
    checksum.add(piece);
    take(static_cast<int64_t>(offset), piece);
  }
  if (checksum.value() != header_.data_checksum) refuse("is damaged: its weights fail their checksum");
}

ModelWriter::ModelWriter(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wbe"), std::fclose), checksum_(new Checksum) {
  if (!file_) throw_errno(path_);
  write(HeaderPage{});
}

ModelWriter::~ModelWriter() = default;

void ModelWriter::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) throw_errno(path_);
}

int64_t ModelWriter::add(std::span<const std::byte> blob) {
  static constexpr std::array<std::byte, kBlobAlignmentBytes> kZeros{};
  const auto offset = static_cast<int64_t>(header_.data_bytes);
  for (const std::span<const std::byte> part : {blob, std::span(kZeros).first(-blob.size() % kZeros.size())}) {
    write(part);
    checksum_->add(part);
    header_.data_bytes += part.size();
  }
  return offset;
}

void ModelWriter::finish(const Manifest& manifest) {
  const std::vector<uint64_t> words = manifest.encode();
  const std::span bytes = std::as_bytes(std::span(words));
  if (bytes.size() > kMaxManifestBytes) throw std::length_error("the model's programs are over 256 MiB");
  Manifest::decode(words, static_cast<int64_t>(header_.data_bytes));
  write(bytes);
  header_.manifest_bytes = bytes.size();
  header_.manifest_checksum = checksum_of(bytes);
  header_.data_checksum = checksum_->value();
  header_.header_checksum = checksum_of(page_of(header_));
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) throw_errno(path_);
  write(std::as_bytes(std::span(&header_, 1)));
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) throw_errno(path_);
}

}  // namespace npu::runtime
