#include "device_model/package/model_reader.h"

#include "device_model/isa/fault.h"
#include "device_model/package/checksum.h"
#include "device_model/package/format1.h"
#include "device_model/package/format2.h"
#include "device_model/package/identity_section.h"
#include "device_model/package/source_map_section.h"
#include "device_model/package/stages_section.h"

namespace npu {

ModelReader::ModelReader(ModelBytes bytes) : bytes_(std::move(bytes)), container_(Container::read(bytes_)) {
  try {
    const std::vector<uint64_t> metadata = read_words(kMetadataSection, "manifest");
    manifest_ = container_.header.format_version == 1
                    ? format1::decode(metadata)
                    : format2::decode(metadata, read_words(kProgramsSection, "list of programs"));
    if (container_.find(kStagesSection) != nullptr) decode_stages(read_words(kStagesSection, "stages"), manifest_);
    manifest_.verify(static_cast<int64_t>(data().size_bytes));
    if (container_.find(kIdentitiesSection) != nullptr) {
      decode_identities(read_words(kIdentitiesSection, "table of IDs"), manifest_);
    }
    if (container_.find(kSourceMapSection) != nullptr) {
      decode_source_map(read_words(kSourceMapSection, "source map"), manifest_);
    }
  } catch (const Fault& fault) {
    bytes_.refuse(std::string("is malformed: ") + fault.what());
  }
}

std::vector<uint64_t> ModelReader::read_words(SectionTag tag, const std::string& name) const {
  const Section& section = *container_.find(tag);
  if (section.size_bytes > kMaxWordSectionBytes || section.size_bytes % sizeof(uint64_t) != 0) {
    bytes_.refuse("is damaged: its " + name + " is over 256 MiB, or not whole words");
  }
  std::vector<uint64_t> words(section.size_bytes / sizeof(uint64_t));
  const std::span content = std::as_writable_bytes(std::span(words));
  bytes_.read(section.offset_bytes, content);
  if (checksum_of(content) != section.checksum) bytes_.refuse("is damaged: its " + name + " fails its checksum");
  return words;
}

void ModelReader::verify_data() const {
  read_weights(bytes_, data(), [](int64_t, std::span<const std::byte>) {});
}

void read_weights(const ModelBytes& bytes, const Section& data,
                  const std::function<void(int64_t, std::span<const std::byte>)>& take) {
  constexpr uint64_t kPieceBytes = 512 << 10;
  std::vector<std::byte> buffer(std::min(kPieceBytes, data.size_bytes));
  Checksum checksum;
  for (uint64_t offset = 0; offset < data.size_bytes; offset += kPieceBytes) {
    const std::span piece = std::span(buffer).first(std::min(kPieceBytes, data.size_bytes - offset));
    bytes.read(data.offset_bytes + offset, piece);
    checksum.add(piece);
    take(static_cast<int64_t>(offset), piece);
  }
  if (checksum.value() != data.checksum) bytes.refuse("is damaged: its weights fail their checksum");
}

}  // namespace npu
