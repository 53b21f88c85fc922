#include "csrc/backend/generator.h"

#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>
#include <mutex>

#include "csrc/backend/driver_instance.h"
#include "csrc/backend/streams.h"

namespace npu::backend {
namespace {

constexpr uint64_t kBlockSize = 4;

// Callers hold mutex_, as for every PyTorch generator.
class Generator final : public c10::GeneratorImpl {
 public:
  Generator(c10::DeviceIndex device, PhiloxState state)
      : GeneratorImpl(c10::Device(kNpu, device), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), state_(state) {}

  void set_current_seed(uint64_t seed) override {
    check_not_capturing();
    state_ = {.seed = seed};
  }
  uint64_t current_seed() const override { return state_.seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % kBlockSize == 0, "offset must be a multiple of ", kBlockSize, ", not ", offset);
    state_.offset = offset;
  }
  uint64_t get_offset() const override { return state_.offset; }

  void set_state(const c10::TensorImpl& bytes) override {
    check_not_capturing();
    at::detail::check_rng_state(bytes);
    PhiloxState state;
    TORCH_CHECK(bytes.numel() == sizeof state, "An NPU RNG state has ", sizeof state, " bytes, not ", bytes.numel());
    std::memcpy(&state, bytes.data(), sizeof state);
    set_offset(state.offset);
    state_.seed = state.seed;
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }

 private:
  // A graph draws its numbers when it is replayed, so it would miss the change.
  void check_not_capturing() const {
    const runtime::Driver* running = running_driver();
    const c10::DeviceIndex index = device().index();
    TORCH_CHECK(running == nullptr || index >= running->config().device_count ||
                    running->record(current_stream(index)).capture == 0,
                "An NPU generator cannot be seeded or restored during a graph capture. For activation checkpointing, "
                "pass preserve_rng_state=False.");
  }

  Generator* clone_impl() const override { return new Generator(device().index(), state_); }

  PhiloxState state_;
};

at::Generator make_generator(c10::DeviceIndex device) {
  return at::make_generator<Generator>(device, PhiloxState{.seed = c10::default_rng_seed_val});
}

std::array<at::Generator, runtime::kMaxDevices>& default_generators() {
  static auto* const generators = [] {
    auto* all = new std::array<at::Generator, runtime::kMaxDevices>;
    for (c10::DeviceIndex device = 0; device < runtime::kMaxDevices; ++device) {
      (*all)[device] = make_generator(device);
      (*all)[device].seed();  // As on CUDA, an unseeded program differs from run to run.
    }
    return all;
  }();
  return *generators;
}

}  // namespace

const at::Generator& default_generator(c10::DeviceIndex device) { return default_generators()[resolve_device(device)]; }

at::Generator new_generator(c10::DeviceIndex device) { return make_generator(resolve_device(device)); }

void seed_default_generators(uint64_t seed) {
  for (at::Generator& generator : default_generators()) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

PhiloxState reserve_random_numbers(const std::optional<at::Generator>& generator, c10::DeviceIndex device,
                                   uint64_t count) {
  at::Generator source = generator.has_value() && generator->defined() ? *generator : default_generator(device);
  TORCH_CHECK(source.device().type() == kNpu, "Expected a 'npu' device type for generator but found '",
              source.device().type(), "'");
  const std::scoped_lock lock(source.mutex());
  const PhiloxState start{.seed = source.current_seed(), .offset = source.get_offset()};
  source.set_offset(start.offset + ((count + kBlockSize - 1) / kBlockSize * kBlockSize));
  return start;
}

}  // namespace npu::backend
