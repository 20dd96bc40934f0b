#include "harness.h"
#include "warploom/npy.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  const Array array = read_npy(put_file("a.npy", bytes));
  expect(array.size() <= std::ssize(bytes), "every element comes from the file");
  array.to(DType::f32);
}

}  // namespace warploom
