// Runs a graph's folder once for each set of weights.

#include "llvmjit/Runtime/FoldedWeights.h"

#include "llvmjit/Runtime/Frame.h"

namespace llvmjit {

static int64_t versionOf(const at::Tensor &weight) {
  return weight.is_inference() ? 0 : weight._version();
}

FoldedWeights::Source::Source(const at::Tensor &weight)
    : storage(weight.storage().getWeakStorageImpl()), data(weight.const_data_ptr()),
      version(versionOf(weight)) {}

bool FoldedWeights::Source::isIn(const at::Tensor &weight) const {
  return storage._unsafe_get_target() == weight.storage().unsafeGetStorageImpl() &&
         data == weight.const_data_ptr();
}

FoldedWeights::FoldedWeights(std::unique_ptr<const Executable> folder)
    : folder(std::move(folder)) {}

FoldedWeights::~FoldedWeights() = default;

std::vector<at::Tensor> FoldedWeights::get(c10::ArrayRef<const at::Tensor *> weights) {
  auto all = [&](const Entry &entry, auto test) {
    return std::ranges::equal(entry.sources, weights, test);
  };
  auto isSame = [](const Source &source, const at::Tensor *weight) { return source.isIn(*weight); };
  auto isUnchanged = [&](const Source &source, const at::Tensor *weight) {
    return isSame(source, weight) && source.version == versionOf(*weight);
  };
  auto isOutdated = [&](const Entry &entry) {
    return all(entry, isSame) || std::ranges::any_of(entry.sources, [](const Source &source) {
             return source.storage.expired();
           });
  };
  {
    std::lock_guard lock(mutex);
    for (const Entry &entry : entries)
      if (all(entry, isUnchanged))
        return entry.results;
    std::erase_if(entries, isOutdated);
  }

  Entry entry;
  for (const at::Tensor *weight : weights)
    entry.sources.emplace_back(*weight);
  Frame frame(*folder);
  TORCH_CHECK(frame.bind(weights, {}) == Frame::Fit::Yes && frame.run() == Status::Done,
              "llvmjit: cannot fold the frozen weights");
  for (size_t number = 0; number < folder->plan().results.size(); ++number)
    entry.results.push_back(frame.result(number).toTensor());
  std::lock_guard lock(mutex);
  std::erase_if(entries, isOutdated);
  return entries.emplace_back(std::move(entry)).results;
}

} // namespace llvmjit
