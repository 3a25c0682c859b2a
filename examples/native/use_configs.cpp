// A program that needs neither farm nor Python. It has the tuned configs, and picks one for each size.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "configs.h"  // `farm export` writes this.
#include "gemm.h"

int main(int argc, char** argv) {
  auto size = configs_small_gemm_defaults();
  if (argc > 1) size.m = std::atoll(argv[1]);
  std::vector<float> a(size.m * size.k, 1), b(size.k * size.n, 2), c(size.m * size.n);
  bool has_config = configs_small_gemm_dispatch(size, [&](auto config) {
    tiled_gemm<config.MR, config.NV, config.KC>(a.data(), b.data(), c.data(), size.m, size.n, size.k);
    std::printf("MR=%d NV=%d KC=%d gives %g\n", config.MR, config.NV, config.KC, c.back());
  });
  return has_config ? 0 : 1;
}
