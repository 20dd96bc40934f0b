#include "models/whisper/languages.h"

#include <array>
#include <utility>

namespace warploom::whisper {
namespace {

// clang-format off
constexpr auto english_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"af", "afrikaans"}, {"am", "amharic"}, {"ar", "arabic"}, {"as", "assamese"},
    {"az", "azerbaijani"}, {"ba", "bashkir"}, {"be", "belarusian"}, {"bg", "bulgarian"},
    {"bn", "bengali"}, {"bo", "tibetan"}, {"br", "breton"}, {"bs", "bosnian"}, {"ca", "catalan"},
    {"cs", "czech"}, {"cy", "welsh"}, {"da", "danish"}, {"de", "german"}, {"el", "greek"},
    {"en", "english"}, {"es", "spanish"}, {"et", "estonian"}, {"eu", "basque"}, {"fa", "persian"},
    {"fi", "finnish"}, {"fo", "faroese"}, {"fr", "french"}, {"gl", "galician"},
    {"gu", "gujarati"}, {"ha", "hausa"}, {"haw", "hawaiian"}, {"he", "hebrew"}, {"hi", "hindi"},
    {"hr", "croatian"}, {"ht", "haitian creole"}, {"hu", "hungarian"}, {"hy", "armenian"},
    {"id", "indonesian"}, {"is", "icelandic"}, {"it", "italian"}, {"ja", "japanese"},
    {"jw", "javanese"}, {"ka", "georgian"}, {"kk", "kazakh"}, {"km", "khmer"}, {"kn", "kannada"},
    {"ko", "korean"}, {"la", "latin"}, {"lb", "luxembourgish"}, {"ln", "lingala"}, {"lo", "lao"},
    {"lt", "lithuanian"}, {"lv", "latvian"}, {"mg", "malagasy"}, {"mi", "maori"},
    {"mk", "macedonian"}, {"ml", "malayalam"}, {"mn", "mongolian"}, {"mr", "marathi"},
    {"ms", "malay"}, {"mt", "maltese"}, {"my", "myanmar"}, {"ne", "nepali"}, {"nl", "dutch"},
    {"nn", "nynorsk"}, {"no", "norwegian"}, {"oc", "occitan"}, {"pa", "punjabi"},
    {"pl", "polish"}, {"ps", "pashto"}, {"pt", "portuguese"}, {"ro", "romanian"},
    {"ru", "russian"}, {"sa", "sanskrit"}, {"sd", "sindhi"}, {"si", "sinhala"}, {"sk", "slovak"},
    {"sl", "slovenian"}, {"sn", "shona"}, {"so", "somali"}, {"sq", "albanian"}, {"sr", "serbian"},
    {"su", "sundanese"}, {"sv", "swedish"}, {"sw", "swahili"}, {"ta", "tamil"}, {"te", "telugu"},
    {"tg", "tajik"}, {"th", "thai"}, {"tk", "turkmen"}, {"tl", "tagalog"}, {"tr", "turkish"},
    {"tt", "tatar"}, {"uk", "ukrainian"}, {"ur", "urdu"}, {"uz", "uzbek"}, {"vi", "vietnamese"},
    {"yi", "yiddish"}, {"yo", "yoruba"}, {"yue", "cantonese"}, {"zh", "chinese"},
    // Other names, and today's codes.
    {"ca", "valencian"}, {"es", "castilian"}, {"he", "iw"}, {"ht", "haitian"}, {"jw", "jv"},
    {"lb", "letzeburgesch"}, {"my", "burmese"}, {"nl", "flemish"}, {"no", "nb"}, {"pa", "panjabi"},
    {"ps", "pushto"}, {"ro", "moldavian"}, {"ro", "moldovan"}, {"si", "sinhalese"}, {"tl", "fil"},
    {"tl", "filipino"}, {"zh", "cmn"}, {"zh", "mandarin"},
});
// clang-format on

}  // namespace

std::string normalise_language(std::string_view name) {
  if (name.starts_with("<|") && name.ends_with("|>")) name = name.substr(2, name.size() - 4);
  // The model knows no regions or scripts, as in "en-US" or "zh_Hans".
  std::string lower(name.substr(0, name.find_first_of("-_")));
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  for (const auto& [code, english] : english_names) {
    if (lower == english) return std::string(code);
  }
  return lower;
}

}  // namespace warploom::whisper
