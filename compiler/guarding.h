// Turns the sizes of a compilation into formulas that a launch evaluates.
#pragma once

#include "compiler/compile.h"
#include "compiler/ir/size_table.h"

namespace npu::compiler {

// `facts` has what each fact must equal. `random_words` is as the lowerings left it in their Effects.
GuardedExecutable guarded(Compilation compilation, const SizeTable& table, const Shape& facts, Size random_words = 0);

// One line for each guard.
std::string describe_guards(const SizeTable& table);

}  // namespace npu::compiler
