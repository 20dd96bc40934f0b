#include "backends/cpu/simd/amx.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace warploom::cpu::amx {

bool is_granted() {
  static const bool granted = [] {
    // Older headers lack these numbers.
    constexpr unsigned int8_bit = 1U << 25;
    constexpr int request_permission = 0x1023, tile_data = 18;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & int8_bit) != 0 &&
           syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }();
  return granted;
}

}  // namespace warploom::cpu::amx
#endif
