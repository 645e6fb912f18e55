// A thread takes the same share of every kernel, so it mostly reads what it wrote itself. When it
// has waited a while for the others, it takes what they have not begun. So a kernel ends when its
// tiles are done, whoever does them, and nothing depends on how many threads turn up.

#include "llvmjit/Runtime/KernelQueue.h"

#include "llvmjit/Runtime/Buffers.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <span>
#include <thread>

namespace llvmjit {
namespace {

constexpr int64_t workPerChunk = 4 * workPerThread, maxChunks = 32;
/// The least work that repays a fork and a join.
constexpr int64_t workPerTeam = 5 * workPerThread;
/// Looking at another thread's counter slows that thread down, and yielding is a system call.
constexpr unsigned spinsBeforeHelping = 128, spinsBeforeYielding = 1 << 15;

/// Two cache lines, since processors fetch them in pairs.
struct alignas(128) Counter {
  std::atomic<int64_t> value = 0;
};

void pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

} // namespace

class KernelQueue::Team {
public:
  Team(const KernelQueue &queue, char *scratch)
      : queue(queue), scratch(scratch), begun(queue.mostMembers) {}

  void serve(int64_t self) {
    Step step{{}, 0, 0};
    for (auto next = queue.jobs.begin(); next != queue.jobs.end();) {
      auto first = next++;
      while (first->members == 1 && next != queue.jobs.end() && next->members == 1)
        ++next;
      step.jobs = {first, next};
      step.finishedAt += first->members * first->chunks;
      if (self < first->members)
        runShare(step, self, self);
      await(step, self);
      step.firstChunk += first->chunks;
    }
  }

private:
  /// One kernel for several threads, or a run of kernels for one. The counters never go back.
  struct Step {
    std::span<const Job> jobs;
    int64_t firstChunk, finishedAt;
  };

  void runShare(const Step &step, int64_t owner, int64_t self) {
    const Job &lead = step.jobs.front();
    std::atomic<int64_t> &counter = begun[owner].value;
    int64_t ran = 0, parts = lead.members * lead.chunks;
    for (int64_t seen = counter; seen < step.firstChunk + lead.chunks;) {
      int64_t chunk = std::max(seen, step.firstChunk);
      if (!counter.compare_exchange_weak(seen, chunk + 1))
        continue;
      int64_t part = owner * lead.chunks + chunk - step.firstChunk;
      for (const Job &job : step.jobs)
        job.kernel(queue.words.data() + job.firstArgument, job.tiles * part / parts,
                   job.tiles * (part + 1) / parts, scratch + self * queue.mostScratchBytes);
      ++ran;
      seen = chunk + 1;
    }
    if (ran)
      finished.value += ran;
  }

  void await(const Step &step, int64_t self) {
    int64_t members = step.jobs.front().members;
    for (unsigned spins = 0; finished.value < step.finishedAt; ++spins) {
      for (int64_t other = 1; spins == spinsBeforeHelping && other <= members; ++other)
        runShare(step, (self + other) % members, self);
      spins < spinsBeforeYielding ? pause() : std::this_thread::yield();
    }
  }

  const KernelQueue &queue;
  char *scratch;
  /// The chunks begun of each thread's shares, and the chunks finished in all.
  std::vector<Counter> begun;
  Counter finished;
};

void KernelQueue::push(KernelFunction kernel, const int64_t *arguments, int64_t argumentCount,
                       int64_t tiles, int64_t work, int64_t scratchBytes) {
  int64_t members = std::min(tiles, work / workPerThread);
  members = members < 2 ? 1 : std::min<int64_t>(members, at::get_num_threads());
  if (members == 1 && jobs.empty()) {
    c10::DataPtr scratch = scratchBytes ? allocateBuffer(scratchBytes) : c10::DataPtr();
    return kernel(arguments, 0, tiles, static_cast<char *>(scratch.get()));
  }
  int64_t chunks =
      std::clamp(std::min(tiles, work / workPerChunk) / members, int64_t(1), maxChunks);
  jobs.push_back({kernel, words.size(), tiles, members, members == 1 ? 1 : chunks});
  words.insert(words.end(), arguments, arguments + argumentCount);
  sharedWork += members > 1 ? work : 0;
  mostMembers = std::max(mostMembers, members);
  mostScratchBytes = std::max(mostScratchBytes, scratchBytes);
}

void KernelQueue::drain() {
  if (jobs.empty())
    return;
  KernelQueue waiting = std::exchange(*this, {});
  if (waiting.sharedWork < workPerTeam) {
    waiting.mostMembers = 1;
    for (Job &job : waiting.jobs)
      job.members = job.chunks = 1;
  }
  c10::DataPtr scratch;
  if (waiting.mostScratchBytes)
    scratch = allocateBuffer(waiting.mostScratchBytes * waiting.mostMembers);
  Team team(waiting, static_cast<char *>(scratch.get()));
  auto serve = [](int64_t self, int64_t, void *team) { static_cast<Team *>(team)->serve(self); };
  TORCH_CHECK(!torch_parallel_for(0, waiting.mostMembers, 1, serve, &team),
              "llvmjit: cannot start threads");
}

} // namespace llvmjit
