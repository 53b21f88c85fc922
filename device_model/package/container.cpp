#include "device_model/package/container.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "device_model/package/checksum.h"

namespace npu {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(ModelHeader) == 24 && sizeof(Section) == 32 && sizeof(HeaderPage) == kHeaderPageBytes);

constexpr std::array kRequiredSections{kDataSection, kMetadataSection, kProgramsSection};
constexpr std::array kOptionalSections{kStagesSection, kIdentitiesSection, kSourceMapSection};

std::string quoted(SectionTag tag) {
  std::ranges::replace_if(tag, [](unsigned char letter) { return std::isprint(letter) == 0; }, '?');
  return '\'' + std::string(tag.begin(), tag.end()) + '\'';
}

HeaderPage read_header_page(const ModelBytes& bytes) {
  if (bytes.size() == 0) bytes.refuse("is empty");
  HeaderPage page;
  // What a short file leaves unread of the magic is right already.
  bytes.read(0, std::as_writable_bytes(std::span(&page, 1)).first(std::min(bytes.size(), kHeaderPageBytes)));
  if (page.header.magic != ModelHeader().magic) bytes.refuse("is not a .npu file");
  if (bytes.size() < kHeaderPageBytes) bytes.refuse("is truncated");

  // A later format may check its header in another way, so these come before the checksum.
  const auto check_version = [&](const std::string& name, uint32_t version, uint32_t latest) {
    if (version <= latest) return;
    bytes.refuse_as_newer(name + " version " + std::to_string(version) + ", and this one reads up to " +
                          std::to_string(latest));
  };
  check_version("format", page.header.format_version, kFormatVersion);
  check_version("instruction set", page.header.isa_version, kIsaVersion);
  if (page.header.features != 0) bytes.refuse_as_newer("unknown feature bits, " + std::to_string(page.header.features));
  if (page.own_checksum() != page.checksum) bytes.refuse("is damaged: its header fails its checksum");
  if (page.header.format_version == 0) bytes.refuse("is malformed: there is no format version 0");
  return page;
}

std::vector<Section> sections_of_format_1(const HeaderPage& page) {
  const auto [data_bytes, manifest_bytes, data_checksum, manifest_checksum] = page.words;
  return {{kDataSection, 0, kHeaderPageBytes, data_bytes, data_checksum},
          {kMetadataSection, 0, kHeaderPageBytes + data_bytes, manifest_bytes, manifest_checksum}};
}

std::vector<Section> sections_of_format_2(const HeaderPage& page, const ModelBytes& bytes) {
  if (page.words[0] > page.sections.size()) bytes.refuse("is malformed: it lists too many sections");
  const std::span sections = std::span(page.sections).first(page.words[0]);
  uint64_t offset = kHeaderPageBytes;
  for (const Section& section : sections) {
    const bool is_known =
        std::ranges::count(kRequiredSections, section.tag) + std::ranges::count(kOptionalSections, section.tag) > 0;
    if (section.flags > Section::kOptional || (!is_known && section.flags != Section::kOptional)) {
      bytes.refuse_as_newer("a section, " + quoted(section.tag) + ", that this one cannot read and may not skip");
    }
    if (is_known && std::ranges::count(sections, section.tag, &Section::tag) > 1) {
      bytes.refuse("is malformed: it has two " + quoted(section.tag) + " sections");
    }
    if (section.offset_bytes != offset) bytes.refuse("is malformed: its " + quoted(section.tag) + " is out of place");
    offset = next_section_offset(section);
  }
  for (const SectionTag tag : kRequiredSections) {
    if (std::ranges::count(sections, tag, &Section::tag) == 0) {
      bytes.refuse("is malformed: it has no " + quoted(tag) + " section");
    }
  }
  return {sections.begin(), sections.end()};
}

// Each section starts less than its alignment after the one before, unless that one passes the end.
void check_extents(std::span<const Section> sections, const ModelBytes& bytes) {
  uint64_t end = kHeaderPageBytes;
  for (const Section& section : sections) {
    std::array<std::byte, kSectionAlignmentBytes> gap{};
    bytes.read(end, std::span(gap).first(section.offset_bytes - end));
    if (gap != decltype(gap){}) bytes.refuse("is damaged: it has bytes between its sections");
    if (section.size_bytes > bytes.size() - section.offset_bytes) bytes.refuse("is truncated");
    end = section.offset_bytes + section.size_bytes;
  }
  if (end < bytes.size()) bytes.refuse("is damaged: it has bytes after its end");
}

}  // namespace

uint64_t HeaderPage::own_checksum() const {
  HeaderPage blank = *this;
  blank.checksum = 0;
  return checksum_of(std::as_bytes(std::span(&blank, 1)));
}

Container Container::read(const ModelBytes& bytes) {
  const HeaderPage page = read_header_page(bytes);
  Container container{page.header,
                      page.header.format_version == 1 ? sections_of_format_1(page) : sections_of_format_2(page, bytes)};
  check_extents(container.sections, bytes);
  return container;
}

const Section* Container::find(SectionTag tag) const {
  const auto found = std::ranges::find(sections, tag, &Section::tag);
  return found != sections.end() ? &*found : nullptr;
}

}  // namespace npu
