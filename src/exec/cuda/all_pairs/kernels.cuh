// The instances of the all-pairs kernels. There are many, so they are spread over files that compile side by side.
#pragma once

#include "exec/cuda/launch.cuh"

namespace tutti {

// Each common kind of arithmetic has kernels to itself. They are short, which is what a small call's time depends on,
// and call no functions, which leaves them the registers for a large call's loads.
enum ArithmeticKind { copies, floatSums, bfloatSums, halfSums, anything, folds };

// `Blocks` is how many must fit on a multiprocessor.
template <class Works, int Blocks>
Kernel<Works> simpleKernel(ArithmeticKind kind);

// The LL kernels have no `folds`: `anything` serves for those.
template <class Works>
Kernel<Works> llKernel(ArithmeticKind kind, Density density);
// For works of which some are not whole, aligned words, as when a group has a lone scalar beside its tensors. A block
// must have a multiprocessor to itself.
Kernel<ManyWorks> raggedLlKernel(ArithmeticKind kind);
// For one work of one slice a channel, in rank order. A lone warp takes about 3 ns an instruction, so these leave out
// all that they can, tracing too. A wide one polls more peers at a time, for which a block must have a multiprocessor
// to itself.
Kernel<OneWork> shortLlKernel(ArithmeticKind kind, Shots shots, bool isWide);

}  // namespace tutti
