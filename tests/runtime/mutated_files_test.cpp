// Seeded mutations of what the readers parse. Each must be read or refused, and nothing else.
#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "csrc/runtime/deploy/model_file.h"
#include "csrc/runtime/runner/npy.h"
#include "device_model/isa/fault.h"
#include "device_model/machine/loaded_program.h"

namespace npu {
namespace {

TEST(MutatedFiles, AManifestPastItsChecksum) {
  const runtime::ModelReader reader(NPU_SAMPLE_MODEL);
  const std::vector<uint64_t> original = reader.manifest().encode();
  std::mt19937_64 random(0);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::vector<uint64_t> words = original;
    for (int count = 1 + round % 3; count > 0; --count) {
      uint64_t& word = words[random() % words.size()];
      word = std::array{word + 1, word - 1, random() % 20, -(random() % 3), uint64_t{1} << random() % 64}[random() % 5];
    }
    try {
      const Manifest manifest = Manifest::decode(words, static_cast<int64_t>(reader.header().data_bytes));
      for (const Variant& variant : manifest.variants) {
        const LoadedProgram program(manifest.instantiate(variant, variant.example)->executable.main);
      }
      ++accepted;
    } catch (const Fault& fault) {
      ASSERT_EQ(fault.kind(), FaultKind::kMalformedProgram);
    }
  }
  EXPECT_TRUE(accepted > 1000 && accepted < 19000) << accepted;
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
    try {
      std::istringstream in(text);
      const runner::Array array = runner::read_npy(in);
      ASSERT_EQ(tensor_bytes(array.type.dtype, array.type.sizes), array.bytes.size());
      ++accepted;
    } catch (const std::invalid_argument& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace npu
