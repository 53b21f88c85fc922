// Writes a .npu file, in the latest format.
#pragma once

#include <cstdio>
#include <memory>
#include <unordered_map>

#include "device_model/package/checksum.h"
#include "device_model/package/manifest.h"

namespace npu {

// Whether a file says where its instructions came from. It computes the same either way.
enum class SourceMapChoice : uint8_t { kKeep, kLeaveOut };

// The file is not valid until finish() returns, so give it a draft's name. The same calls give the same bytes.
// Trouble with writing is a std::system_error.
class ModelWriter {
 public:
  explicit ModelWriter(std::string path);

  // Returns the blob's offset in the data. Equal content is stored once, and has one offset.
  int64_t add(std::span<const std::byte> blob);
  // Throws Fault if a reader would refuse the manifest. Source files are stored without their folders.
  void finish(const Manifest& manifest, SourceMapChoice source_map = SourceMapChoice::kKeep);

 private:
  void write(std::span<const std::byte> bytes);
  bool holds(int64_t offset, std::span<const std::byte> blob);

  std::string path_;
  std::vector<char> buffer_;  // The file's, which it must outlive.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  int64_t data_bytes_ = 0;
  Checksum data_checksum_;
  std::unordered_multimap<uint64_t, int64_t> offsets_by_checksum_;
};

}  // namespace npu
