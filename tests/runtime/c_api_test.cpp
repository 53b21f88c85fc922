// On tests/compat/model_v1.npu, which gives relu(x @ arange(12).view(3, 4) - 9) times a count, and x's rows.
#include <gtest/gtest.h>

#include <array>
#include <utility>

#include "csrc/runtime/include/npu.h"

namespace {

bool says(const char* text) { return std::string(npu_last_error()).find(text) != std::string::npos; }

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

}  // namespace
