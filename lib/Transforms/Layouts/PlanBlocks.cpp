// Chooses the block that stays in registers, and the tile around it.
//
// The model is a core that starts two multiply-adds and two loads a cycle, and whose second-level
// cache is about half as wide as its first. A step of a block takes as long as the slowest of
// these.

#include "Contraction.h"
#include "llvmjit/Support/Bounds.h"

#include <cmath>

namespace llvmjit::layouts {
namespace {

constexpr double fmaLatency = 4, cacheBytesPerCycle = 28, lineBytes = 64;
/// Of starting and ending a block, and of transposing one result.
constexpr double blockCycles = 12, transposeCycles = 0.4;
/// Of waiting for one byte from far memory.
constexpr double farByteCycles = 0.2;
/// The steps of a panel that stay in cache although all fall into a few of its sets.
constexpr double scatteredDepth = 128;
constexpr unsigned sweptDepth = 16;
/// A block's rows each take an address register, unless their distances are constants.
constexpr unsigned maxRows = 14, maxAddressedRows = 8, maxVectors = 16, enoughRows = 5;
/// The rows that a block may read as vectors at one time, and those of them from far memory.
constexpr unsigned maxStreams = 10, maxFarStreams = 4;
/// A tile has about this many results, so that the ops after it find them in the nearest cache.
constexpr double tileResults = 4096;
/// A tile should take at least the first, and a thread can be given the second.
constexpr double leastTileCycles = 4000, threadCycles = 100'000;

/// Dimensions that are walked as one loop, innermost first. It may have none.
struct Loop {
  Dims dims;
  double inner = 1, length = 1;
  /// Of a block along it.
  unsigned block = 1;

  /// The length of a tile if `wanted` is asked for. It takes all of the inner dimension or no more
  /// than one line of it.
  double tileLength(double wanted) const {
    return inner >= wanted ? inner : std::min(length, std::floor(wanted / inner) * inner);
  }
};

class BlockPlanner {
public:
  BlockPlanner(const Problem &problem, const std::array<Form, 2> &forms, unsigned axis,
               const Target &target)
      : problem(problem), forms(forms), axis(axis), target(target),
        lanes(target.vectorBits / std::max(8 * problem.elementBytes(), 32U)),
        vectorBytes(lanes * problem.elementBytes() * (1 + problem.sumsPairs)) {
    for (unsigned dim = 0; dim < problem.sizes.size() - problem.sumsPairs; ++dim)
      if (problem.sizes[dim] != 1)
        (dim < problem.rank ? parallel : summed).push_back(dim);
    bool isFirstLarger = forms[0].bytes > forms[1].bytes;
    held = isAxisSummed() || usersOf(axis) == 3 ? isFirstLarger : usersOf(axis) == 2;
  }

  std::optional<Plan> run() {
    if (!isReadable())
      return std::nullopt;
    llvm::stable_sort(summed, [&](unsigned a, unsigned b) {
      return a != axis && (b == axis || stepBytes(held, a) > stepBytes(held, b));
    });
    for (unsigned dim : summed)
      steps *= dim == axis ? std::ceil(problem.size(dim) / lanes) : problem.size(dim);
    along = isAxisSummed() ? longestLoop(1 << held) : loopFrom(axis);
    across = longestLoop(1 << !held);
    // With one filter for each image, the rows of the image share its taps.
    sharesTaps = across.dims.empty() && !isAxisSummed() && usersOf(axis) != 3 && summed.size() > 1;
    if (sharesTaps)
      across = longestLoop(1 << held);
    for (unsigned dim : parallel)
      if (!llvm::is_contained(across.dims, dim) && !llvm::is_contained(along.dims, dim))
        others.push_back(dim);

    Plan plan{problem, forms};
    plan.cycles = chooseBlock();
    if (isInPanels())
      plan.inPanels = held;
    describe(plan);
    plan.cycles += forms[0].cycles + forms[1].cycles + memoryCycles();
    return plan;
  }

private:
  bool isAxisSummed() const { return axis >= problem.rank; }
  bool isHeldFar() const { return problem.sources[held].isCold || problem.sources[held].isFrozen; }
  unsigned usersOf(unsigned dim) const {
    return unsigned(forms[0].movesAlong(dim)) | unsigned(forms[1].movesAlong(dim)) << 1;
  }
  bool isLinear(unsigned dim) const { return forms[0].steps[dim] && forms[1].steps[dim]; }
  double stepBytes(unsigned operand, unsigned dim) const {
    return estimate(*forms[operand].steps[dim]) * problem.elementBytes();
  }

  bool isReadable() const {
    auto fits = [&](const Form &form) {
      return (form.steps[axis] == Expr(1 + problem.sumsPairs) ||
              (!isAxisSummed() && !form.movesAlong(axis))) &&
             (!problem.sumsPairs || form.steps.back() == Expr(1));
    };
    return llvm::all_of(forms, fits) &&
           llvm::all_of(summed, [&](unsigned dim) { return isLinear(dim); });
  }

  Loop loopFrom(unsigned first) const {
    Loop loop{{first}, problem.size(first), problem.size(first)};
    auto continues = [&](unsigned dim) {
      unsigned last = loop.dims.back();
      return dim < last && llvm::all_of(
                               forms,
                               [&](const Form &form) {
                                 return form.steps[dim] == *form.steps[last] * problem.sizes[last];
                               });
    };
    for (unsigned dim : llvm::reverse(parallel)) {
      if (continues(dim)) {
        loop.dims.push_back(dim);
        loop.length *= problem.size(dim);
      }
    }
    return loop;
  }

  /// Among those along which only the operands `users` move. The last is taken if it is long
  /// enough, as its results lie closest together.
  Loop longestLoop(unsigned users) const {
    Loop best;
    for (unsigned dim : llvm::reverse(parallel))
      if (!llvm::is_contained(along.dims, dim) && isLinear(dim) && usersOf(dim) == users &&
          best.length < enoughRows)
        if (Loop loop = loopFrom(dim); loop.length > best.length)
          best = loop;
    return best;
  }

  /// A copy that nothing would fuse with is cut into panels, each of which is contiguous.
  bool isInPanels() const {
    int64_t length = problem.sizes[axis].constant().value_or(0);
    return !isAxisSummed() && forms[held].kind == Form::Kind::Copied && along.dims.size() == 1 &&
           usersOf(axis) != 3 && length > (isHeldFar() ? 1 : 4) * along.block;
  }

  /// Rows that fall into one set of the nearest cache must not outnumber its ways.
  unsigned mostRows(const Loop &loop, unsigned operand, unsigned rows) const {
    if (loop.dims.empty())
      return 1;
    std::optional<int64_t> step = forms[operand].steps[loop.dims.front()]->constant();
    bool isWhole =
        problem.sizes[loop.dims.front()].isConstant() && std::fmod(loop.inner, rows) == 0;
    bool conflicts = step.value_or(0) * problem.elementBytes() % 4096 == 0;
    return unsigned(
        std::min<double>(loop.length, isWhole && !conflicts ? maxRows : maxAddressedRows));
  }

  double panelBytes(unsigned vectors) const { return steps * vectors * vectorBytes; }

  /// Of a block of `rows` by `columns` registers, over all its steps.
  double cyclesOfBlock(unsigned rows, unsigned columns) const {
    bool bothAreVectors = !isAxisSummed() && usersOf(axis) == 3;
    double registers = rows * columns, loads = columns + (bothAreVectors ? registers : rows);
    // Most of these loads straddle two lines.
    if (sharesTaps)
      loads = 1.5 * registers + 1;
    bool converts = problem.elementBytes() == 2 && !problem.sumsPairs;
    double misses = 0;
    if (isAxisSummed() || panelBytes(columns) > double(target.nearCacheBytes) / 2)
      misses = columns * vectorBytes;
    if (isAxisSummed() && along.length <= columns)
      misses = rows * vectorBytes;
    double step = std::max({registers / 2, loads / 2, misses / cacheBytesPerCycle, fmaLatency});
    step += loads * (converts ? 0.25 : 0.05);
    // Each turn of an outer summed loop sets up the rows' addresses again.
    if (isAxisSummed())
      step += loads / 2 / std::ceil(problem.size(axis) / lanes) * (summed.size() > 1);
    return steps * step + registers * (isAxisSummed() ? 2.5 : 1) + blockCycles;
  }

  static double blocksAlong(const Loop &loop, unsigned block, double wanted) {
    double tile = loop.tileLength(wanted);
    return std::ceil(loop.length / tile) * std::ceil(tile / block);
  }

  /// Of all the blocks in one row of them. What is left after the last whole panel is taken one
  /// vector at a time.
  double cyclesOfRow(unsigned rows, unsigned columns) const {
    if (isAxisSummed())
      return blocksAlong(along, columns, 32) * cyclesOfBlock(rows, columns);
    double tile = along.tileLength(columns * lanes), vectors = std::ceil(tile / lanes);
    if (vectors < columns)
      return HUGE_VAL;
    return std::ceil(along.length / tile) *
           (std::floor(vectors / columns) * cyclesOfBlock(rows, columns) +
            std::fmod(vectors, columns) * cyclesOfBlock(rows, 1));
  }

  bool fitsRegisters(unsigned rows, unsigned columns) const {
    if (rows * columns + std::min(rows, columns) + 1 > target.vectorRegisters ||
        rows > mostRows(across, !held, rows))
      return false;
    if (isAxisSummed() && forms[!held].bytes > double(target.cacheBytes) / 4 &&
        rows > maxFarStreams)
      return false;
    return !isAxisSummed() ||
           (columns <= mostRows(along, held, columns) && rows + columns <= maxStreams);
  }

  double chooseBlock() {
    double best = HUGE_VAL, repeats = 1;
    for (unsigned dim : others)
      repeats *= problem.size(dim);
    for (unsigned columns = 1; columns <= maxVectors; ++columns) {
      for (unsigned rows = 1; rows <= maxRows; ++rows) {
        if (!fitsRegisters(rows, columns))
          continue;
        double wanted = tileResults / (isAxisSummed() ? 32 : columns * lanes);
        double cycles = repeats * blocksAlong(across, rows, wanted) * cyclesOfRow(rows, columns);
        cycles = cycles * slowdown() * imbalance(columns) + waitForPanels(columns);
        if (cycles < best) {
          best = cycles;
          across.block = rows;
          along.block = columns * (isAxisSummed() ? 1 : lanes);
        }
      }
    }
    return best;
  }

  /// How many times each element of the held operand is used.
  double reuse() const {
    double count = 1;
    for (unsigned dim : parallel)
      count *= forms[held].movesAlong(dim) ? 1 : problem.size(dim);
    return count;
  }

  /// No arithmetic hides the first panel that comes from far memory. If the panels are not
  /// contiguous, each step also fetches parts of lines at both ends.
  double waitForPanels(unsigned columns) const {
    if (isAxisSummed() || !isHeldFar())
      return 0;
    if (reuse() > maxAddressedRows)
      return std::min(panelBytes(columns), double(target.cacheBytes) / 4) * farByteCycles;
    bool isCut = forms[held].kind == Form::Kind::Kept && along.length > columns * lanes;
    return isCut ? forms[held].bytes / columns * farByteCycles : 0;
  }

  /// With few rows, a panel is a task, and an odd one out leaves a thread idle.
  double imbalance(unsigned columns) const {
    double panels = std::ceil(along.length / (columns * lanes));
    return isAxisSummed() || reuse() > 256 || panels < 2 ? 1 : 1 + std::fmod(panels, 2) / panels;
  }

  /// A large operand that is used about once, and lies in long rows, is best read row by row.
  bool sweepsRows() const {
    return !isAxisSummed() && forms[held].kind == Form::Kind::Kept && summed.size() == 1 &&
           reuse() <= across.block && along.dims.size() == 1 && along.length > along.block &&
           forms[held].bytes > double(target.cacheBytes) / 2;
  }

  /// With so few terms, what matters is to write a large, final result in long runs.
  bool isBoundByWrites() const {
    return !isAxisSummed() && problem.wantedAxis && steps <= 16 &&
           estimate(std::span(problem.sizes).first(problem.rank)) * 4 > double(target.cacheBytes);
  }

  /// Broadcasts that keep moving to new lines of a large operand wait for them.
  double slowdown() const {
    auto isLongRun = [&](unsigned dim) {
      return stepBytes(!held, dim) < lineBytes && problem.size(dim) >= 16;
    };
    if (!forms[!held].movesAlong(axis) && forms[!held].bytes > double(target.cacheBytes) / 2 &&
        steps >= 128 && llvm::none_of(summed, isLongRun))
      return 1.4;
    return isScattered(held) || isScattered(!held) ? 1.15 : 1;
  }

  /// Whether each step lands far from all earlier ones, where no prefetcher looks.
  bool isScattered(unsigned operand) const {
    if (isAxisSummed() || (operand == held && isInPanels()) || steps < 32)
      return false;
    return llvm::all_of(summed, [&](unsigned dim) {
      double step = stepBytes(operand, dim);
      return step >= 2048 || (step >= 1024 && std::fmod(step, 1024) == 0);
    });
  }

  /// What scattered reads from far memory cost beyond orderly ones, and transposing the result.
  double memoryCycles() const {
    double cycles = 0;
    for (unsigned operand : {0, 1})
      if (isScattered(operand) && forms[operand].bytes > double(target.cacheBytes))
        cycles += forms[operand].bytes * (operand == held ? 0.1 : 0.15);
    if (!isAxisSummed() && axis != problem.wantedAxis.value_or(parallel.back()))
      cycles += estimate(std::span(problem.sizes).first(problem.rank)) * transposeCycles;
    return cycles;
  }

  /// Gives the dimensions of `loop` tiles that are about `wanted` long together.
  void tileLoop(Blocking &blocking, const Loop &loop, int64_t wanted, bool isExact) const {
    Expr inner = 1;
    for (unsigned dim : loop.dims) {
      const Expr &size = problem.sizes[dim];
      Expr length = max(floorDiv(wanted, inner), 1);
      if (!isExact && size.isConstant() && length.isConstant()) {
        int64_t unit = dim == loop.dims.front() ? loop.block : 1;
        double count = std::max(std::round(problem.size(dim) / estimate(length)), 1.0);
        length = int64_t(std::ceil(problem.size(dim) / count / double(unit))) * unit;
      }
      blocking.tile[dim] = min(size, length);
      blocking.mergedInto[dim] = loop.dims.front();
      inner *= size;
    }
    if (!loop.dims.empty())
      blocking.block[loop.dims.front()] = loop.block;
  }

  double countTiles(const Blocking &blocking) const {
    double count = 1;
    for (unsigned dim : parallel)
      count *= std::ceil(problem.size(dim) / estimate(blocking.tile[dim]));
    return count;
  }

  void chooseTile(Blocking &blocking, double cycles) const {
    int64_t width = isAxisSummed() ? int64_t(llvm::alignTo(32, along.block)) : along.block;
    if (isBoundByWrites() && along.length > along.block)
      width *= int64_t(tileResults / (across.block * along.block));
    if (sweepsRows()) {
      double parts = target.cores;
      for (unsigned dim : others)
        parts /= problem.size(dim);
      double wanted = std::min(along.length / std::ceil(parts), tileResults);
      width = int64_t(llvm::alignTo(uint64_t(wanted), width));
    }
    tileLoop(blocking, along, width, /*isExact=*/!isAxisSummed());
    double wantedTiles = std::clamp<double>(cycles / leastTileCycles, 1,
                                            (blocking.depth ? 1 : 2) * blocking.fewestTiles);
    double results = (blocking.depth ? 4 : 1) * tileResults;
    double height = results / std::min<double>(along.length, double(width));
    do {
      tileLoop(blocking, across, int64_t(llvm::alignTo(uint64_t(height), across.block)), false);
      height /= 2;
    } while (height >= across.block && countTiles(blocking) < wantedTiles);
    for (unsigned dim : llvm::reverse(others)) {
      double tiles = countTiles(blocking);
      bool sharesPanel = blocking.depth && !forms[held].movesAlong(dim);
      double room = std::min({sharesPanel ? HUGE_VAL : leastTileCycles * tiles / cycles,
                              tiles / wantedTiles, results / estimate(blocking.tile)});
      if (room >= 2)
        tileLoop(blocking, {{dim}}, int64_t(room), false);
    }
  }

  void describe(Plan &plan) const {
    Blocking &blocking = plan.blocking;
    blocking.axis = axis;
    blocking.lanes = lanes;
    blocking.sumsPairs = problem.sumsPairs;
    blocking.block.assign(problem.sizes.size(), 1);
    blocking.block[axis] = lanes;
    blocking.tile.assign(problem.rank, 1);
    blocking.mergedInto = llvm::to_vector<6>(llvm::seq(problem.rank));
    blocking.fewestTiles =
        unsigned(std::clamp<double>(plan.cycles / threadCycles, 8, std::max(8U, 4 * target.cores)));
    double panel = panelBytes(along.block / lanes), room = double(target.cacheBytes) / 4;
    if (!isAxisSummed() && panel > 1.5 * room && reuse() > across.block)
      blocking.depth = unsigned(std::ceil(problem.size(summed.front()) / std::ceil(panel / room)));
    if (isScattered(held) && reuse() > across.block && steps > 1.5 * scatteredDepth)
      blocking.depth = unsigned(std::ceil(problem.size(summed.front()) * scatteredDepth / steps));
    if (sweepsRows())
      blocking.depth = sweptDepth;
    chooseTile(blocking, plan.cycles);

    // The inner loop over tiles should be the one that reads again what fits in the cache.
    double heldBytes = forms[held].bytes, otherBytes = forms[!held].bytes;
    bool isHeldSmall = heldBytes <= double(target.cacheBytes) / 2
                           ? heldBytes <= otherBytes || isBoundByWrites()
                           : isHeldFar() && heldBytes * 4 <= otherBytes;
    auto rankOf = [&](unsigned dim) {
      // Groups of channels lie side by side, as the channels do.
      bool isAlong = llvm::is_contained(along.dims, dim) || usersOf(dim) == 1U << held ||
                     (usersOf(dim) == 3 && dim + 1 == axis && !across.dims.empty() &&
                      dim > across.dims.front());
      return usersOf(dim) == 3 && !isAlong ? 0 : isAlong == isHeldSmall ? 2 : 1;
    };
    blocking.order = parallel;
    llvm::stable_sort(blocking.order,
                      [&](unsigned a, unsigned b) { return rankOf(a) < rankOf(b); });
    blocking.order.append(summed);
    if (std::max(heldBytes, otherBytes) >= room / 2)
      blocking.streamed = isHeldSmall || (isAxisSummed() && heldBytes <= otherBytes) ||
                                  (problem.sources[!held].isCold && otherBytes > heldBytes)
                              ? !held
                              : held;

    plan.resultOrder = llvm::to_vector<6>(llvm::seq(problem.rank));
    plan.resultRun = problem.rank;
    if (isAxisSummed())
      return;
    std::ranges::stable_partition(
        plan.resultOrder, [&](unsigned dim) { return !llvm::is_contained(along.dims, dim); });
    // Groups and their filters are read as one dimension.
    if (axis != parallel.back())
      plan.resultRun = along.dims.size();
  }

  const Problem &problem;
  const std::array<Form, 2> &forms;
  unsigned axis;
  const Target &target;
  unsigned lanes, vectorBytes;
  Dims parallel, summed, others;
  /// The operand that all rows of a block share, which has the panels.
  unsigned held;
  /// The loops of a block's rows and of its columns.
  Loop across, along;
  bool sharesTaps = false;
  double steps = 1;
};

} // namespace

std::optional<Plan> planBlocks(const Problem &problem, const std::array<Form, 2> &forms,
                               unsigned axis, const Target &target) {
  return BlockPlanner(problem, forms, axis, target).run();
}

} // namespace llvmjit::layouts
