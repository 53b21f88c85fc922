#include "device_model/package/model_writer.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <tuple>

#include "device_model/package/container.h"
#include "device_model/package/format2.h"
#include "device_model/package/identity_section.h"
#include "device_model/package/source_map_section.h"
#include "device_model/package/stages_section.h"

namespace npu {
namespace {

static_assert(kSectionAlignmentBytes == kBlobAlignmentBytes);

// Linux can cache a file that is written in whole huge pages as such, and mapped weights are then read faster.
constexpr size_t kWriteBytes = 2 << 20;

[[noreturn]] void throw_errno(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), path);
}

// What takes `size_bytes` to the start of the next blob or section.
std::span<const std::byte> padding_after(uint64_t size_bytes) {
  static constexpr std::array<std::byte, kBlobAlignmentBytes> kZeros{};
  return std::span(kZeros).first(-size_bytes % kZeros.size());
}

}  // namespace

ModelWriter::ModelWriter(std::string path)
    : path_(std::move(path)), buffer_(kWriteBytes), file_(std::fopen(path_.c_str(), "w+be"), std::fclose) {
  if (!file_) throw_errno(path_);
  std::ignore = std::setvbuf(file_.get(), buffer_.data(), _IOFBF, buffer_.size());
  write(std::array<std::byte, kHeaderPageBytes>{});
}

void ModelWriter::write(std::span<const std::byte> bytes) {
  // Each flush ends at a huge page's end, even after one that came early.
  while (!bytes.empty()) {
    const size_t room = kWriteBytes - static_cast<size_t>(ftello(file_.get())) % kWriteBytes;
    const size_t size_bytes = std::min(room, bytes.size());
    if (std::fwrite(bytes.data(), size_bytes, 1, file_.get()) != 1) throw_errno(path_);
    if (size_bytes == room && std::fflush(file_.get()) != 0) throw_errno(path_);
    bytes = bytes.subspan(size_bytes);
  }
}

bool ModelWriter::holds(int64_t offset, std::span<const std::byte> blob) {
  if (std::ssize(blob) > data_bytes_ - offset) return false;
  if (std::fflush(file_.get()) != 0) throw_errno(path_);
  std::vector<std::byte> stored(std::min<size_t>(blob.size(), 512 << 10));
  for (size_t done = 0; done < blob.size(); done += stored.size()) {
    const size_t count = std::min(stored.size(), blob.size() - done);
    const ssize_t read = pread(fileno(file_.get()), stored.data(), count, kHeaderPageBytes + offset + done);
    if (read < 0) throw_errno(path_);
    if (read != count || std::memcmp(stored.data(), &blob[done], count) != 0) return false;
  }
  return true;
}

int64_t ModelWriter::add(std::span<const std::byte> blob) {
  const uint64_t checksum = checksum_of(blob);
  // Two blobs with one checksum may still differ.
  for (auto [known, end] = offsets_by_checksum_.equal_range(checksum); known != end; ++known) {
    if (holds(known->second, blob)) return known->second;
  }
  const int64_t offset = data_bytes_;
  for (const std::span<const std::byte> part : {blob, padding_after(blob.size())}) {
    write(part);
    data_checksum_.add(part);
    data_bytes_ += std::ssize(part);
  }
  offsets_by_checksum_.emplace(checksum, offset);
  return offset;
}

void ModelWriter::finish(const Manifest& manifest, SourceMapChoice source_map) {
  manifest.verify(data_bytes_);
  HeaderPage page;
  uint64_t& count = page.words[0];
  page.sections[count++] = {kDataSection, 0, kHeaderPageBytes, static_cast<uint64_t>(data_bytes_),
                            data_checksum_.value()};
  const auto add_section = [&](SectionTag tag, uint32_t flags, const std::vector<uint64_t>& words) {
    const std::span content = std::as_bytes(std::span(words));
    if (content.size() > kMaxWordSectionBytes) {
      throw std::length_error("the model's programs, their IDs or their source map are over 256 MiB");
    }
    const Section last = page.sections[count - 1];
    write(padding_after(last.size_bytes));
    write(content);
    page.sections[count++] = {tag, flags, next_section_offset(last), content.size(), checksum_of(content)};
  };
  add_section(kMetadataSection, 0, format2::encode_metadata(manifest));
  add_section(kProgramsSection, 0, format2::encode_programs(manifest));
  if (std::ranges::any_of(manifest.entries, [](const Entry& entry) { return !entry.reads.empty(); })) {
    add_section(kStagesSection, 0, encode_stages(manifest));
  }
  add_section(kIdentitiesSection, Section::kOptional, encode_identities(manifest));
  if (source_map == SourceMapChoice::kKeep) {
    add_section(kSourceMapSection, Section::kOptional, encode_source_map(manifest));
  }
  page.checksum = page.own_checksum();
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) throw_errno(path_);
  write(std::as_bytes(std::span(&page, 1)));
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) throw_errno(path_);
}

}  // namespace npu
