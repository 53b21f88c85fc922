// Seeded mutations of what the readers parse. Each must be read or refused, and nothing else.
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <random>
#include <sstream>

#include "csrc/sdk/runner/npy.h"
#include "tests/fuzz/targets.h"
#include "tests/runtime/sample_models.h"

namespace npu {
namespace {

// Of `rounds` mutations of the words of a file that are parsed, how many are still a model.
int accepted_mutations(const std::string& path, int rounds) {
  const std::string original = content_of(path);
  const ModelReader reader(path);
  std::vector<size_t> places(8 + 4 * reader.container().sections.size());
  std::iota(places.begin(), places.end(), 0);
  const size_t data_end = reader.data().offset_bytes + reader.data().size_bytes;
  for (size_t place = data_end / 8; place < original.size() / 8; ++place) places.push_back(place);
  std::mt19937_64 random(0);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::vector<uint64_t> words(original.size() / 8);
    std::memcpy(words.data(), original.data(), original.size());
    for (int count = 1 + round % 3; count > 0; --count) {
      uint64_t& word = words[places[random() % places.size()]];
      word = std::array{word + 1, word - 1, random() % 20, -(random() % 3), uint64_t{1} << random() % 64}[random() % 5];
    }
    accepted += fuzz::package({reinterpret_cast<const char*>(words.data()), original.size()});
  }
  return accepted;
}

TEST(MutatedFiles, AFormat1FilePastItsChecksums) {
  const int accepted = accepted_mutations(NPU_SAMPLE_MODEL, 20000);
  EXPECT_TRUE(accepted > 1000 && accepted < 19000) << accepted;
}

TEST(MutatedFiles, AFormat2FilePastItsChecksums) {
  const ScratchFile file;
  write_two_entries(file.path);
  const int accepted = accepted_mutations(file.path, 20000);
  EXPECT_TRUE(accepted > 1000 && accepted < 19000) << accepted;
}

TEST(MutatedFiles, AFileWithStagesAndJumps) {
  const int accepted = accepted_mutations(NPU_STAGED_MODEL, 3000);
  EXPECT_TRUE(accepted > 100 && accepted < 2900) << accepted;
}

TEST(MutatedFiles, AnArray) {
  std::ostringstream out;
  runner::write_npy(out, {{DType::kI16, {2, 3}}, std::vector<std::byte>(12)});
  const std::array<std::string, 10> pieces{"9", "-", "99999999999", ",", "(", ")", "'", "True", ">", {'\0'}};
  std::mt19937 random(0);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text = out.str();
    const std::string& piece = pieces[random() % pieces.size()];
    text.replace(random() % text.size(), round % 4 == 0 ? random() % 6 : piece.size(), piece);
    accepted += fuzz::npy(text);
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace npu
