#include "device_model/engines/host/host_features.h"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

namespace npu {
namespace {

using enum HostFeature;

constexpr uint32_t bit_of(HostFeature feature) { return uint32_t{1} << static_cast<int>(feature); }

// Whether the system saves the wide registers is Highway's question: a kernel is only offered on a target that has
// them.
uint32_t detect_features() {
#if defined(__x86_64__)
  uint32_t found = bit_of(kNone) | bit_of(kBytePairs);
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  if (__builtin_cpu_is("amdfam17h")) found |= bit_of(kOneMultiplier);
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0) return found;
  if ((c & bit_AVX512VNNI) != 0 && __builtin_cpu_supports("avx512vl")) found |= bit_of(kAvx512Vnni);
  if (a < 1 || __get_cpuid_count(7, 1, &a, &b, &c, &d) == 0) return found;
  if ((a & bit_AVXVNNI) != 0) found |= bit_of(kAvxVnni);
  // Only AMD's cores are expected to run it faster than the two multiply-adds.
  if ((a & bit_AVX512BF16) != 0 && __builtin_cpu_is("amd")) found |= bit_of(kAvx512Bf16);
  return found;
#elif defined(__aarch64__) && defined(__linux__)
  uint32_t found = bit_of(kNone);
  const uint64_t capabilities = getauxval(AT_HWCAP);
  if ((capabilities & HWCAP_ASIMDDP) != 0) found |= bit_of(kArmDot);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) found |= bit_of(kArmI8mm);
  const int length = (capabilities & HWCAP_SVE) != 0 ? prctl(PR_SVE_GET_VL) : -1;
  if (length >= 0 && (length & PR_SVE_VL_LEN_MASK) > 16) found |= bit_of(kWideSve);
  return found;
#else
  return bit_of(kNone);
#endif
}

// Their kernels need no instruction of their own, so tests may run them on other hosts.
constexpr uint32_t kPretendedFeatures = bit_of(kEmulatedPairs) | bit_of(kOneMultiplier);

// 0 when no OnlyHostFeature lives.
std::atomic<uint32_t> allowed_features = 0;

}  // namespace

bool host_has(HostFeature feature) {
  static const uint32_t features = detect_features();
  const uint32_t allowed = allowed_features;
  return ((allowed == 0 ? features : (features | kPretendedFeatures) & allowed) & bit_of(feature)) != 0;
}

OnlyHostFeature::OnlyHostFeature(HostFeature feature)
    : allowed_before_(allowed_features.exchange(bit_of(feature) | bit_of(kNone))) {}

OnlyHostFeature::~OnlyHostFeature() { allowed_features = allowed_before_; }

}  // namespace npu
