// Which variables a frame still needs. An exit keeps only those, so a dead tensor is not computed.

#include "Program.h"

#include <algorithm>

namespace llvmjit::capture {

std::unique_ptr<Program> Program::makeEntry(int count, Object keywordNames) {
  auto program = std::make_unique<Program>();
  program->isEntry = true;
  program->instructions = {{Opcode::CallStacked, count, keywordNames}, {Opcode::Return}};
  program->owner = std::move(keywordNames);
  return program;
}

int Program::indexAfter(int offset) const {
  return int(std::ranges::upper_bound(instructions, offset, {}, &Instruction::offset) -
             instructions.begin());
}

void Program::computeLiveness() const {
  bool inspectsItself = false;
  for (py::handle name :
       {NAME("locals"), NAME("vars"), NAME("eval"), NAME("exec"), NAME("dir"), NAME("_getframe"),
        NAME("currentframe"), NAME("breakpoint"), NAME("set_trace")})
    inspectsItself |= !isEntry && check(PySequence_Contains(code()->co_names, name.ptr()));
  live.assign(instructions.size() + 1, std::vector<bool>(variableCount, inspectsItself));
  for (bool changed = !inspectsItself; changed;) {
    changed = false;
    for (size_t index = instructions.size(); index-- > 0;) {
      const Instruction &at = instructions[index];
      std::vector<bool> needed(variableCount);
      auto flowsTo = [&](size_t next) {
        std::transform(needed.begin(), needed.end(), live[next].begin(), needed.begin(),
                       std::logical_or());
      };
      using enum Opcode;
      if (at.opcode != Jump && at.opcode != Return && at.opcode != Raise && at.opcode != Reraise)
        flowsTo(index + 1);
      if (at.opcode >= Jump && at.opcode <= JumpIfExhausted)
        flowsTo(at.arg);
      if (at.opcode >= Load && at.opcode <= MakeCell)
        needed[at.arg] = at.opcode != Store;
      if (at.handler >= 0)
        flowsTo(at.handler);
      changed |= needed != live[index];
      live[index] = std::move(needed);
    }
  }
}

std::vector<bool> Program::liveVariables(int index, bool inCall) const {
  if (live.empty())
    computeLiveness();
  std::vector<bool> needed = live[index];
  if (int handler = inCall ? instructions[index - 1].handler : -1; handler >= 0)
    std::transform(needed.begin(), needed.end(), live[handler].begin(), needed.begin(),
                   std::logical_or());
  return needed;
}

} // namespace llvmjit::capture
