// Whatever holds compiled code, so that `llvmjit.reset()` can drop it. The GIL guards the list.
#pragma once

#include <memory>
#include <set>
#include <vector>

namespace llvmjit {

class Resettable {
public:
  Resettable(const Resettable &) = delete;
  Resettable &operator=(const Resettable &) = delete;

  static void resetAll() {
    // Freeing code can run Python code, which may create or destroy instances. So it comes last.
    std::vector<std::shared_ptr<void>> taken;
    for (Resettable *instance : all())
      taken.push_back(instance->takeCode());
  }

protected:
  Resettable() { all().insert(this); }
  virtual ~Resettable() { all().erase(this); }

  /// Gives up ownership of all code. Calls that are running keep what they use.
  virtual std::shared_ptr<void> takeCode() = 0;

private:
  static std::set<Resettable *> &all() {
    static auto *instances = new std::set<Resettable *>;
    return *instances;
  }
};

} // namespace llvmjit
