#include "compile/barriers.h"

#include <algorithm>

namespace warploom::compile {
namespace {

bool overlap(StorageId a, StorageId b, const Program& program) {
  const Storage &first = program.storages[a], &second = program.storages[b];
  if (first.kind != StorageKind::scratch || second.kind != StorageKind::scratch) return a == b;
  return first.offset < second.offset + second.type.bytes() &&
         second.offset < first.offset + first.type.bytes();
}

}  // namespace

std::vector<bool> find_barriers(const Program& program) {
  std::vector<bool> waits(program.steps.size());
  for (const Segment& segment : program.segments) {
    std::vector<StorageId> read, written;
    for (int step = segment.begin; step < segment.end; ++step) {
      const Kernel& kernel = program.steps[step];
      const auto wait_if_among = [&](const View& view, const std::vector<StorageId>& earlier) {
        const auto meets = [&](StorageId other) { return overlap(view.storage, other, program); };
        if (std::ranges::any_of(earlier, meets)) waits[step] = true;
      };
      for_each_read(kernel, [&](const View& view) { wait_if_among(view, written); });
      for_each_write(kernel, [&](const View& view) {
        wait_if_among(view, written);
        wait_if_among(view, read);
      });
      if (waits[step]) {
        read.clear();
        written.clear();
      }
      for_each_read(kernel, [&](const View& view) { read.push_back(view.storage); });
      for_each_write(kernel, [&](const View& view) { written.push_back(view.storage); });
    }
  }
  return waits;
}

}  // namespace warploom::compile
