#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace warploom::formats {

/// Which of `files` has the image encoder of the GGUF file `model`; empty if none does. Nothing in
/// the two files ties them together, so their names must: beside its type, the encoder's may have
/// only words that the model's has. Any will do where the files are all of `one_model`.
std::string mmproj_for(std::string_view model, std::vector<std::string> files, bool one_model);

}  // namespace warploom::formats
