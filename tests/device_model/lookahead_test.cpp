#include "device_model/engines/host/lookahead.h"

#include <set>

#include "tests/device_model/workbench.h"

namespace npu::testing {
namespace {

uintptr_t line_of(const std::byte* address) { return reinterpret_cast<uintptr_t>(address) / kCacheLineBytes; }

TEST(Lookahead, ItsSharesCoverEveryLineOfItsBlocksAndNoOther) {
  std::vector<std::byte> memory(1 << 20);
  Lookahead ahead;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    Workbench bench(seed);
    ahead.clear();
    std::set<std::pair<uintptr_t, Lookahead::Use>> wanted;
    for (const Lookahead::Use use : {Lookahead::Use::kRead, Lookahead::Use::kWrite}) {
      const int64_t bytes = bench.pick({1, 2, 4, 8});
      const int64_t rows = bench.between(1, 60);
      const int64_t columns = bench.between(1, 60);
      Tile tile{&memory[bench.between(0, 100) * bytes], bench.pick({60, 64, 200, 1001}), bench.pick({1, 1, 2})};
      if (rows > 1 && bench.one_in(2)) std::swap(tile.row_stride, tile.column_stride);
      ahead.add(tile, rows, columns, bytes, use);
      for (int64_t at = 0; at < rows * columns; ++at) {
        const int64_t offset = at / columns * tile.row_stride + at % columns * tile.column_stride;
        wanted.emplace(line_of(tile.data + offset * bytes), use);
      }
    }
    const int64_t shares = bench.between(1, 20);
    ahead.divide(shares);
    std::set<std::pair<uintptr_t, Lookahead::Use>> asked;
    for (int64_t share = 0; share < shares; ++share) {
      int64_t count = 0;
      ahead.take_share([&](const std::byte* line, Lookahead::Use use) {
        asked.emplace(line_of(line), use);
        ++count;
      });
      EXPECT_LE(count, 2 * std::ssize(wanted) / shares + 1);
    }
    EXPECT_EQ(asked, wanted);
  }
}

}  // namespace
}  // namespace npu::testing
