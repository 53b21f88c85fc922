#include "device_model/package/mapped_data.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <tuple>

namespace npu {
namespace {

constexpr int kPopulateForReading = 22;  // MADV_POPULATE_READ, which older C libraries do not name.

// The file's own name may be another file's by this time.
std::string path_of_open(const ModelBytes& file) { return "/proc/self/fd/" + std::to_string(file.descriptor()); }

}  // namespace

MappedData::MappedData(const ModelReader& reader)
    : file_(reader.bytes()),
      data_(reader.data()),
      pages_(map(PROT_READ, 0, file_.descriptor())),
      lease_(path_of_open(file_), [this] { before_write(); }) {
  // The data is verified under the lease, so that no write comes between the two.
  const std::lock_guard lock(mutex_);
  if (is_copied_) return;
  if (lease_.refusal() == 0 || (lease_.refusal() != EAGAIN && is_for_others_to_write())) {
    verified_ = stamp();
    reader.verify_data();
  } else {
    copy_in_place();
  }
}

void MappedData::Unmap::operator()(std::byte* start) const { munmap(start, size_bytes); }

MappedData::Pages MappedData::map(int protection, int flags, int descriptor) const {
  const size_t size_bytes = data_.offset_bytes + data_.size_bytes;
  void* start = mmap(nullptr, size_bytes, protection, MAP_PRIVATE | flags, descriptor, 0);
  if (start == MAP_FAILED) file_.throw_errno();
  // Weights are read faster from huge pages. Both calls are only hints.
  madvise(start, size_bytes, MADV_HUGEPAGE);
  if (descriptor >= 0) madvise(start, size_bytes, kPopulateForReading);
  return {static_cast<std::byte*>(start), Unmap{size_bytes}};
}

bool MappedData::is_for_others_to_write() const {
  struct stat status{};
  if (fstat(file_.descriptor(), &status) != 0) file_.throw_errno();
  if (status.st_uid == geteuid()) return false;
  const std::string path = path_of_open(file_);
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && (errno == EACCES || errno == EROFS);
}

void MappedData::copy_in_place() {
  Pages copy = map(PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1);
  // Reading the mapping instead would raise SIGBUS if the file is short already.
  read_weights(file_, data_, [&](int64_t offset, std::span<const std::byte> piece) {
    std::memcpy(copy.get() + data_.offset_bytes + offset, piece.data(), piece.size());
  });
  // The move is one step to a thread that is reading the bytes.
  const size_t size_bytes = copy.get_deleter().size_bytes;
  if (mprotect(copy.get(), size_bytes, PROT_READ) != 0 ||
      mremap(copy.get(), size_bytes, size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages_.get()) == MAP_FAILED) {
    file_.throw_errno();
  }
  std::ignore = copy.release();
  is_copied_ = true;
}

void MappedData::before_write() {
  const std::lock_guard lock(mutex_);
  try {
    if (!is_copied_) copy_in_place();
  } catch (const std::exception&) {
    // Memory ran out, or the kernel stopped waiting. The next run checks the file.
    verified_ = {};
  }
}

MappedData::Stamp MappedData::stamp() const {
  struct stat status{};
  if (fstat(file_.descriptor(), &status) != 0) file_.throw_errno();
  return {status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

void MappedData::require_unchanged() {
  const std::lock_guard lock(mutex_);
  if (is_copied_) return;
  const Stamp now = stamp();
  if (now == verified_) return;
  // Renaming, removing or touching the file moves its change time too, and does no harm.
  try {
    read_weights(file_, data_, [](int64_t, std::span<const std::byte>) {});
  } catch (const BadModelFile&) {
    file_.refuse(
        "was overwritten while it was loaded, and the model reads its weights from it. Load it again. To replace a "
        "file that is in use, write the new one under another name and rename it.");
  }
  verified_ = now;
}

}  // namespace npu
