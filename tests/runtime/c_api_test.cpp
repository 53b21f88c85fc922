// On tests/compat/model_v1.npu, which gives relu(x @ arange(12).view(3, 4) - 9) times a count, and x's rows.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "csrc/runtime/deploy/model_data.h"
#include "csrc/sdk/include/npu.h"
#include "tests/runtime/sample_models.h"

namespace {

bool says(const char* text) { return std::string(npu_last_error()).find(text) != std::string::npos; }

bool becomes_readable(int fence, int timeout_ms) {
  pollfd request{fence, POLLIN};
  return poll(&request, 1, timeout_ms) == 1;
}

constexpr size_t kMappedBytes = npu::runtime::ModelData::kLeastMappedBytes;

bool is_mapped(const std::string& path) { return npu::content_of("/proc/self/maps").find(path) != std::string::npos; }

int64_t private_bytes() {
  const std::string status = npu::content_of("/proc/self/status");
  return std::stoll(status.substr(status.find("RssAnon:") + 8)) << 10;
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(npu_model_load(NPU_SAMPLE_MODEL, &model), NPU_OK) << npu_last_error();
    ASSERT_EQ(npu_job_create(model, &job), NPU_OK);
  }

  void TearDown() override {
    npu_model_free(model);
    for (npu_buffer* buffer : buffers) npu_buffer_free(buffer);
    npu_job_free(job);
    for (npu_event* event : events) npu_event_free(event);
    for (const int descriptor : descriptors) close(descriptor);
  }

  npu_buffer* import(auto& memory, npu_access access = NPU_READ_WRITE) {
    EXPECT_EQ(npu_buffer_import(&memory, sizeof memory, access, &buffers.emplace_back()), NPU_OK);
    return buffers.back();
  }

  npu_status bind(npu_buffer* buffer, int64_t count) {
    return npu_job_bind_input(job, 0, buffer, NPU_FLOAT32, 2, std::array<int64_t, 2>{count, 3}.data());
  }

  void bind_all() {
    ASSERT_EQ(bind(import(x, NPU_READ_ONLY), 2), NPU_OK);
    ASSERT_EQ(npu_job_bind_output(job, 0, import(y)), NPU_OK);
    ASSERT_EQ(npu_job_bind_output(job, 1, import(rows)), NPU_OK);
  }

  // Takes the place of the model and its job.
  void use_entry(npu_model* whole, const char* name) {
    npu_model* entry = nullptr;
    ASSERT_EQ(npu_model_entry(whole, name, &entry), NPU_OK) << npu_last_error();
    npu_model_free(std::exchange(model, entry));
    npu_job_free(job);
    ASSERT_EQ(npu_job_create(model, &job), NPU_OK);
    bind_all();
  }

  void load_two_entries(const std::string& path, size_t spare_bytes = 0) {
    npu::write_two_entries(path, spare_bytes);
    npu_model_free(std::exchange(model, nullptr));
    ASSERT_EQ(npu_model_load(path.c_str(), &model), NPU_OK) << npu_last_error();
  }

  // Only root can, and it is root again afterwards.
  void load_as_another_user(const std::string& path, std::filesystem::perms permissions) {
    npu::write_two_entries(path, kMappedBytes);
    std::filesystem::permissions(path, permissions);
    npu_model_free(std::exchange(model, nullptr));
    ASSERT_EQ(seteuid(65534), 0);
    const npu_status status = npu_model_load(path.c_str(), &model);
    ASSERT_EQ(seteuid(0), 0);
    ASSERT_EQ(status, NPU_OK) << npu_last_error();
  }

  npu_event* run_after(const std::vector<int>& fences) {
    EXPECT_EQ(npu_job_run_after(job, fences.size(), fences.data(), &events.emplace_back()), NPU_OK);
    return events.back();
  }

  int new_fence() { return descriptors.emplace_back(eventfd(0, 0)); }

  int fence_of(npu_event* event) {
    EXPECT_EQ(npu_event_fence(event, &descriptors.emplace_back()), NPU_OK);
    return descriptors.back();
  }

  std::vector<npu_event*> events;
  std::vector<int> descriptors;
  npu_model* model = nullptr;
  npu_job* job = nullptr;
  std::vector<npu_buffer*> buffers;
  std::array<float, 6> x{0, 0, 1, 0, 0, 2};
  std::array<float, 8> y{};
  int64_t rows = 0;
};

TEST_F(CApi, SizesAreKnownOnceTheInputsAreBound) {
  npu_tensor_info info;
  ASSERT_EQ(npu_model_input(model, 0, &info), NPU_OK);
  EXPECT_EQ(std::tuple(std::string(info.name), info.sizes[0], info.sizes[1], info.size_bytes),
            std::tuple("x", -1, 3, -1));
  EXPECT_TRUE(npu_job_output(job, 0, &info) == NPU_ERROR_INVALID_ARGUMENT && says("'x' is not bound"));
  bind_all();
  ASSERT_EQ(npu_job_output(job, 0, &info), NPU_OK);
  EXPECT_EQ(info.size_bytes, sizeof y);
}

TEST_F(CApi, RunsShareTheStateUntilAReset) {
  bind_all();
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y, (std::array<float, 8>{0, 0, 3, 6, 21, 27, 33, 39}));
  EXPECT_EQ(rows, 2);
  npu_event* event = nullptr;
  ASSERT_EQ(npu_job_run_async(job, &event), NPU_OK);
  EXPECT_EQ(npu_event_wait(event, 60'000'000'000), NPU_OK);
  EXPECT_EQ(npu_event_wait(event, 0), NPU_OK);
  npu_event_free(event);
  EXPECT_EQ(y[2], 4);
  ASSERT_EQ(npu_model_reset(model), NPU_OK);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[2], 3);
}

TEST_F(CApi, FreeingABufferWaitsForItsRunsAndAJobOutlivesItsModel) {
  bind_all();
  npu_model_free(std::exchange(model, nullptr));
  for (int run = 0; run < 100; ++run) {
    npu_event* event = nullptr;
    ASSERT_EQ(npu_job_run_async(job, &event), NPU_OK);
    npu_event_free(event);
  }
  npu_buffer_free(std::exchange(buffers[1], nullptr));
  EXPECT_EQ(y[2], 102);
  EXPECT_TRUE(npu_job_run(job) == NPU_ERROR_INVALID_ARGUMENT && says("was freed"));
}

TEST_F(CApi, ARunAndAllThatFollowItWaitForEveryFence) {
  bind_all();
  const std::vector fences{new_fence(), new_fence()};
  npu_event* first = run_after(fences);
  const int ended = fence_of(first);
  run_after({});
  ASSERT_EQ(npu_model_reset(model), NPU_OK);
  npu_event* last = run_after({});
  eventfd_write(fences[0], 1);
  EXPECT_EQ(npu_event_wait(last, 2'000'000), NPU_ERROR_TIMEOUT);
  EXPECT_FALSE(becomes_readable(ended, 0));
  EXPECT_EQ(rows, 0);
  x[2] = 2;
  // ThreadSanitizer does not know that poll() orders memory, so each fence has a question beside it that does.
  EXPECT_EQ(npu_event_wait(first, 0), NPU_ERROR_TIMEOUT);
  eventfd_write(fences[1], 1);
  EXPECT_TRUE(becomes_readable(ended, 60'000));
  EXPECT_TRUE(becomes_readable(fence_of(last), 60'000));
  EXPECT_EQ(npu_event_wait(last, 0), NPU_OK);
  EXPECT_EQ(y[2], 33);
  EXPECT_TRUE(becomes_readable(fence_of(first), 0));
}

TEST_F(CApi, ACancelledRunTouchesNothingAndLetsTheNextOneStart) {
  bind_all();
  npu_event* stuck = run_after({new_fence()});
  npu_event* next = run_after({});
  const int ended = fence_of(stuck);
  EXPECT_EQ(npu_event_wait(stuck, 1'000'000), NPU_ERROR_TIMEOUT);
  ASSERT_EQ(npu_event_cancel(stuck), NPU_OK);
  EXPECT_TRUE(becomes_readable(ended, 0));
  EXPECT_EQ(npu_event_wait(next, NPU_WAIT_FOREVER), NPU_OK);
  EXPECT_TRUE(npu_event_wait(stuck, 0) == NPU_ERROR_CANCELLED && says("cancelled"));
  EXPECT_EQ(y[2], 3);
  ASSERT_EQ(npu_event_cancel(next), NPU_OK);
  EXPECT_EQ(npu_event_wait(next, 0), NPU_OK);
}

TEST_F(CApi, EachRunThatRacesWithItsCancellationEitherCountsOrSaysSo) {
  bind_all();
  const int start = new_fence();
  for (int run = 0; run < 500; ++run) run_after(run == 0 ? std::vector{start} : std::vector<int>{});
  std::jthread canceller([&] {
    for (size_t run = 1; run < events.size(); run += 2) npu_event_cancel(events[run]);
  });
  eventfd_write(start, 1);
  const auto succeeds = [](npu_event* event) { return npu_event_wait(event, NPU_WAIT_FOREVER) == NPU_OK; };
  const int64_t count = std::ranges::count_if(events, succeeds);
  EXPECT_GE(count, 250);
  EXPECT_EQ(y[2], count + 2);
}

TEST_F(CApi, AFenceThatHangsUpFailsItsRunAndTheNextWaitIsTold) {
  bind_all();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  npu_event* abandoned = run_after({ends[0]});
  for (const int end : ends) close(end);
  EXPECT_TRUE(npu_job_run(job) == NPU_ERROR_IO && says("never be signalled"));
  EXPECT_EQ(npu_event_wait(abandoned, 0), NPU_ERROR_IO);
  EXPECT_EQ(npu_job_run(job), NPU_OK);
  npu_event* event = nullptr;
  const int closed = -1;
  EXPECT_TRUE(npu_job_run_after(job, 1, &closed, &event) == NPU_ERROR_INVALID_ARGUMENT && says("not an open file"));
  EXPECT_TRUE(npu_job_run_after(job, 1, nullptr, &event) == NPU_ERROR_INVALID_ARGUMENT && says("fences is NULL"));
}

TEST_F(CApi, AHangUpIsNoticedBehindAFenceThatIsPending) {
  bind_all();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  npu_event* abandoned = run_after({new_fence(), ends[0]});
  ASSERT_EQ(npu_event_wait(abandoned, 5'000'000), NPU_ERROR_TIMEOUT);
  for (const int end : ends) close(end);
  EXPECT_EQ(npu_event_wait(abandoned, 60'000'000'000), NPU_ERROR_IO);
}

TEST_F(CApi, EntriesAreChosenByNameAndShareTheState) {
  const npu::ScratchFile file;
  load_two_entries(file.path);
  const char* name = nullptr;
  ASSERT_EQ(npu_model_entry_count(model), 2);
  ASSERT_EQ(npu_model_entry_name(model, 1, &name), NPU_OK);
  EXPECT_STREQ(name, "second");
  EXPECT_TRUE(npu_model_entry_name(model, 2, &name) == NPU_ERROR_INVALID_ARGUMENT && says("no entry 2"));
  EXPECT_EQ(npu_model_input_count(model), 0);
  EXPECT_TRUE(npu_job_create(model, &job) == NPU_ERROR_INVALID_ARGUMENT && says("several entries (first, second)"));
  EXPECT_TRUE(npu_model_entry(model, "third", &model) == NPU_ERROR_INVALID_ARGUMENT && says("It has first, second"));

  use_entry(model, "first");
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y, (std::array<float, 8>{0, 0, 3, 6, 21, 27, 33, 39}));
  use_entry(model, "second");
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y, (std::array<float, 8>{0, 0, 4, 8, 28, 36, 44, 52}));
  ASSERT_EQ(npu_model_reset(model), NPU_OK);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[2], 3);
}

TEST_F(CApi, AnOutputIsFoundByItsNameOrItsKey) {
  size_t index = 0;
  for (const char* name : {"rows", "output['rows']"}) {
    ASSERT_EQ(npu_model_find_output(model, name, &index), NPU_OK);
    EXPECT_EQ(std::exchange(index, 0), 1);
  }
  EXPECT_TRUE(npu_model_find_output(model, "row", &index) == NPU_ERROR_INVALID_ARGUMENT &&
              says("It has output['y'], output['rows']"));
}

TEST_F(CApi, AModelFromMemoryNeedsNeitherItsAlignmentNorItsBytes) {
  std::string bytes = ' ' + npu::content_of(NPU_SAMPLE_MODEL);
  npu_model* whole = nullptr;
  EXPECT_TRUE(npu_model_load_memory(&bytes[1], bytes.size() - 2, &whole) == NPU_ERROR_BAD_FILE && says("truncated"));
  EXPECT_TRUE(npu_model_load_memory(nullptr, 0, &whole) == NPU_ERROR_BAD_FILE && says("is empty"));
  EXPECT_EQ(npu_model_load_memory(nullptr, 8, &whole), NPU_ERROR_INVALID_ARGUMENT);
  ASSERT_EQ(npu_model_load_memory(&bytes[1], bytes.size() - 1, &whole), NPU_OK);
  std::ranges::fill(bytes, 0);
  use_entry(whole, "forward");
  npu_model_free(whole);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, LargeWeightsAreMappedUntilTheModelIsFreed) {
  const npu::ScratchFile file;
  npu::write_two_entries(file.path, 3 * kMappedBytes);
  const int64_t before = private_bytes();
  npu_model* whole = nullptr;
  ASSERT_EQ(npu_model_load(file.path.c_str(), &whole), NPU_OK);
  use_entry(whole, "first");
  npu_model_free(whole);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
  EXPECT_LT(private_bytes() - before, kMappedBytes);
  EXPECT_TRUE(is_mapped(file.path));
  npu_job_free(std::exchange(job, nullptr));
  npu_model_free(std::exchange(model, nullptr));
  EXPECT_FALSE(is_mapped(file.path));
}

TEST_F(CApi, AMappedModelMayBeFreedWhileItsRunsAreQueued) {
  const npu::ScratchFile file;
  load_two_entries(file.path, kMappedBytes);
  use_entry(model, "first");
  const int fence = new_fence();
  run_after({fence});
  npu_event* last = run_after({});
  npu_job_free(std::exchange(job, nullptr));
  npu_model_free(std::exchange(model, nullptr));
  eventfd_write(fence, 1);
  ASSERT_EQ(npu_event_wait(last, NPU_WAIT_FOREVER), NPU_OK);
  EXPECT_EQ(y[7], 52);
}

TEST_F(CApi, AMappedFileMayBeReplacedByARename) {
  const npu::ScratchFile file;
  const npu::ScratchFile other;
  load_two_entries(file.path, kMappedBytes);
  use_entry(model, "first");
  std::filesystem::rename(other.path, file.path);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, AMappedFileMayBeCutShortWhileItsRunsAreQueued) {
  const npu::ScratchFile file;
  load_two_entries(file.path, kMappedBytes);
  use_entry(model, "first");
  const int fence = new_fence();
  npu_event* queued = run_after({fence});
  EXPECT_TRUE(is_mapped(file.path));
  std::filesystem::resize_file(file.path, 0);
  eventfd_write(fence, 1);
  ASSERT_EQ(npu_event_wait(queued, NPU_WAIT_FOREVER), NPU_OK);
  EXPECT_EQ(y[7], 39);
  ASSERT_EQ(npu_model_reset(model), NPU_OK);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, AFileThatIsOpenForWritingIsCopied) {
  const npu::ScratchFile file;
  const int writer = descriptors.emplace_back(open(file.path.c_str(), O_WRONLY));
  load_two_entries(file.path, kMappedBytes);
  use_entry(model, "first");
  ASSERT_EQ(ftruncate(writer, 0), 0);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, AWriterOfAMappedFileRaisesNoSignalInTheHost) {
  static volatile std::sig_atomic_t is_raised = 0;
  const auto before = std::signal(SIGURG, [](int) { is_raised = 1; });
  const npu::ScratchFile file;
  load_two_entries(file.path, kMappedBytes);
  std::filesystem::resize_file(file.path, 0);
  EXPECT_EQ(is_raised, 0);
  std::raise(SIGURG);
  EXPECT_EQ(is_raised, 1);
  std::signal(SIGURG, before);
}

TEST_F(CApi, AFreedModelHoldsNoWriterBack) {
  const npu::ScratchFile file;
  load_two_entries(file.path, kMappedBytes);
  npu_model_free(std::exchange(model, nullptr));
  EXPECT_GE(descriptors.emplace_back(open(file.path.c_str(), O_WRONLY | O_NONBLOCK)), 0);
}

TEST(MappedData, AForkedChildLeavesTheLeaseToItsParent) {
  const npu::ScratchFile file;
  npu::write_two_entries(file.path, kMappedBytes);
  auto data = std::make_unique<npu::MappedData>(npu::ModelReader(file.path));
  const std::vector<std::byte> expected(data->bytes().begin(), data->bytes().end());
  const pid_t child = fork();
  if (child == 0) {
    data.reset();
    _exit(truncate(file.path.c_str(), 0));
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  ASSERT_NO_THROW(data->require_unchanged());
  EXPECT_EQ(std::memcmp(data->bytes().data(), expected.data(), expected.size()), 0);
}

TEST_F(CApi, AnotherUsersFileThatThisOneCanWriteIsCopied) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
  const npu::ScratchFile file;
  load_as_another_user(file.path, std::filesystem::perms{0666});
  use_entry(model, "first");
  std::filesystem::resize_file(file.path, 0);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, AFileThatOnlyAnotherUserCanOverwriteFailsRunsUntilItIsPutBack) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as two users";
  const npu::ScratchFile file;
  load_as_another_user(file.path, std::filesystem::perms{0644});
  use_entry(model, "first");
  std::fstream(file.path, std::ios::in | std::ios::out).seekp(npu::kHeaderPageBytes + kMappedBytes).put('!');
  EXPECT_TRUE(npu_job_run(job) == NPU_ERROR_BAD_FILE && says("was overwritten while it was loaded"));
  std::filesystem::resize_file(file.path, 0);
  EXPECT_EQ(npu_job_run(job), NPU_ERROR_BAD_FILE);
  EXPECT_EQ(npu_model_reset(model), NPU_ERROR_BAD_FILE);
  npu::write_two_entries(file.path, kMappedBytes);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, ASmallFileIsNotNeededOnceItIsLoaded) {
  const npu::ScratchFile file;
  load_two_entries(file.path);
  use_entry(model, "first");
  std::filesystem::resize_file(file.path, 0);
  ASSERT_EQ(npu_job_run(job), NPU_OK);
  EXPECT_EQ(y[7], 39);
}

TEST_F(CApi, EachMisuseHasAStatusAndAMessage) {
  npu_model* other = nullptr;
  EXPECT_TRUE(npu_model_load("missing.npu", &other) == NPU_ERROR_IO && says("missing.npu"));
  EXPECT_TRUE(npu_model_load("/dev/null", &other) == NPU_ERROR_BAD_FILE && other == nullptr);
  EXPECT_TRUE(npu_job_run(nullptr) == NPU_ERROR_INVALID_ARGUMENT && says("job is NULL"));
  EXPECT_TRUE(npu_job_bind_output(job, 2, import(y)) == NPU_ERROR_INVALID_ARGUMENT && says("no output 2"));
  EXPECT_TRUE(bind(import(x), 3) == NPU_ERROR_INVALID_ARGUMENT && says("needs 36 bytes"));
  EXPECT_TRUE(bind(import(x), 101) == NPU_ERROR_INVALID_ARGUMENT && says("at most 100"));
  bind_all();
  ASSERT_EQ(npu_job_bind_output(job, 0, import(y, NPU_READ_ONLY)), NPU_OK);
  EXPECT_TRUE(npu_job_run(job) == NPU_ERROR_INVALID_ARGUMENT && says("read-only"));
  ASSERT_EQ(npu_job_bind_output(job, 0, import(y)), NPU_OK);
  ASSERT_EQ(bind(import(y), 2), NPU_OK);
  EXPECT_TRUE(npu_job_run(job) == NPU_ERROR_INVALID_ARGUMENT && says("overlaps input 'x'"));
}

// The sample halves its input until none is over 1, and gives those that are positive, each plus a random number.
TEST_F(CApi, RunsOfSeveralStagesKeepTheirOrderAndGiveTheirOwnSizes) {
  npu_model* staged = nullptr;
  ASSERT_EQ(npu_model_load(NPU_STAGED_MODEL, &staged), NPU_OK) << npu_last_error();
  npu_model_free(std::exchange(model, staged));
  std::array<npu_job*, 6> jobs{};
  std::array<std::array<float, 8>, 6> inputs{};
  std::array<std::array<float, 8>, 6> kept{};
  std::array<std::array<int32_t, 8>, 6> bits{};
  npu_tensor_info info;
  for (size_t index = 0; index < jobs.size(); ++index) {
    std::fill_n(inputs[index].begin(), index % 3 * 4, 4);
    ASSERT_EQ(npu_job_create(model, &jobs[index]), NPU_OK);
    ASSERT_EQ(
        npu_job_bind_input(jobs[index], 0, import(inputs[index]), NPU_FLOAT32, 1, std::array<int64_t, 1>{8}.data()),
        NPU_OK);
    ASSERT_EQ(npu_job_output(jobs[index], 0, &info), NPU_OK);
    EXPECT_EQ(info.sizes[0], 8);
    EXPECT_EQ(npu_job_result(jobs[index], 0, &info), NPU_ERROR_INVALID_ARGUMENT);
    ASSERT_EQ(npu_job_bind_output(jobs[index], 0, import(kept[index])), NPU_OK);
    ASSERT_EQ(npu_job_bind_output(jobs[index], 1, import(bits[index])), NPU_OK);
    if (index % 3 == 0) npu_model_seed(model, 5);
    ASSERT_EQ(npu_job_run_async(jobs[index], &events.emplace_back()), NPU_OK);
  }
  for (size_t index = jobs.size(); index-- > 0;) {
    EXPECT_EQ(npu_job_result(jobs[index], 0, &info), NPU_OK) << npu_last_error();
    EXPECT_EQ(info.sizes[0], index % 3 * 4);
    npu_job_free(jobs[index]);
  }
  EXPECT_TRUE(kept[1][3] >= 1 && kept[1][3] < 2 && kept[1][4] == 0);
  EXPECT_NE(kept[1][0], kept[2][0]);
  EXPECT_EQ(kept[2], kept[5]);
}

}  // namespace
