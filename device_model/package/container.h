// The container of a .npu file: a header page, and the sections that it lists. See docs/reference/file-format.md.
#pragma once

#include <array>
#include <vector>

#include "device_model/isa/enums.gen.h"
#include "device_model/package/model_bytes.h"

namespace npu {

inline constexpr uint32_t kFormatVersion = 2;
inline constexpr uint64_t kHeaderPageBytes = 4096;
inline constexpr uint64_t kSectionAlignmentBytes = 64;
// Of each section that is read whole, which is every one but the data.
inline constexpr uint64_t kMaxWordSectionBytes = 256 << 20;

using SectionTag = std::array<char, 4>;
inline constexpr SectionTag kDataSection{'D', 'A', 'T', 'A'};
inline constexpr SectionTag kMetadataSection{'M', 'E', 'T', 'A'};
inline constexpr SectionTag kProgramsSection{'P', 'R', 'O', 'G'};
inline constexpr SectionTag kStagesSection{'S', 'T', 'G', 'S'};
inline constexpr SectionTag kIdentitiesSection{'I', 'D', 'E', 'N'};
inline constexpr SectionTag kSourceMapSection{'S', 'M', 'A', 'P'};

struct Section {
  static constexpr uint32_t kOptional = 1;  // A reader that does not know the tag skips the section.

  SectionTag tag{};
  uint32_t flags = 0;
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
  uint64_t checksum = 0;
};

// The first 24 bytes, which every format has.
struct ModelHeader {
  std::array<char, 8> magic{'\x89', 'N', 'P', 'U', '\r', '\n', '\x1a', '\n'};
  uint32_t format_version = kFormatVersion;
  uint32_t isa_version = kIsaVersion;
  uint64_t features = 0;  // A reader must know every bit that is set. None is defined.
};

// The first bytes of a file.
struct HeaderPage {
  ModelHeader header;
  // Format 2 has the count of sections, and zeros. Format 1 has the sizes of its data and its manifest, and then their
  // checksums.
  std::array<uint64_t, 4> words{};
  uint64_t checksum = 0;
  std::array<Section, 126> sections{};  // Zeros in format 1.

  uint64_t own_checksum() const;
};

struct Container {
  ModelHeader header;
  std::vector<Section> sections;  // Format 1's data and manifest are given as a data and a metadata section.

  // Verifies the header page, and that the sections fill the file. It reads none of them.
  static Container read(const ModelBytes& bytes);

  // Null if there is none.
  const Section* find(SectionTag tag) const;
};

constexpr uint64_t next_section_offset(const Section& last) {
  const uint64_t end = last.offset_bytes + last.size_bytes;
  return end + -end % kSectionAlignmentBytes;
}

}  // namespace npu
