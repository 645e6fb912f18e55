// Prints this machine's float32 operations a second and its bytes read a second, as JSON.
//
// Usage: machine-limits THREADS

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#ifdef __AVX512F__
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

constexpr int rounds = 7, chains = 12, steps = 10'000'000;
/// Well beyond any cache.
constexpr size_t bytes = size_t(1) << 30;

volatile float source = 0.5F, sink;

/// The shortest time in which `threads` threads each run `body`.
template <typename Body> double bestSeconds(int threads, const Body &body) {
  double best = 1e9;
  for (int round = 0; round < rounds; ++round) {
    auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> team(threads);
    for (int thread = 0; thread < threads; ++thread)
      team[thread] = std::jthread(body, thread);
    team.clear();
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

void consume(const Vector &vector) {
  for (int lane = 0; lane < lanes; ++lane)
    sink = vector[lane];
}

void multiplyAndAdd(int) {
  Vector factor = Vector() + source;
  std::array<Vector, chains> totals;
  for (Vector &total : totals)
    total = Vector() + source;
  for (int step = 0; step < steps; ++step)
    for (Vector &total : totals)
      total = total * factor + factor;
  std::ranges::for_each(totals, consume);
}

} // namespace

int main(int argc, char **argv) {
  int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  std::vector<Vector> memory(bytes / sizeof(Vector), Vector() + source);
  auto read = [&](int thread) {
    size_t share = memory.size() / threads;
    Vector total = {};
    for (size_t at = thread * share; at < (thread + 1) * share; ++at)
      total += memory[at];
    consume(total);
  };
  std::printf("{\"flops\": %g, \"bytes\": %g}\n",
              2.0 * lanes * chains * steps * threads / bestSeconds(threads, multiplyAndAdd),
              double(bytes) / bestSeconds(threads, read));
}
