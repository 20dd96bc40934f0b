#include "text/frame.h"

#include <algorithm>

#include "base/fail.h"
#include "text/stages.h"
#include "text/tables.h"

namespace warploom::text {
namespace {

using Item = Frame::Item;

constexpr std::size_t max_frame_tokens = 1024;

std::vector<Item> read_items(const Config& stage, std::string_view key) {
  std::vector<Item> items;
  for (const Config& entry : stage.objects(key)) {
    const bool is_text = entry.contains("Sequence");
    const Config piece = entry.object(is_text ? "Sequence" : "SpecialToken");
    const std::string name = piece.string("id", "A");
    const TokenId type = checked_id(piece.integer("type_id", 0), "type_id", stage.origin());
    if (is_text) {
      items.push_back({name == "B" ? Item::second_text : Item::first_text, type});
    } else {
      for (const std::int64_t id : stage.object("special_tokens").object(name).integers("ids")) {
        items.push_back({checked_id(id, name, stage.origin()), type});
      }
    }
    if (items.size() > max_frame_tokens) {
      fail(ErrorKind::unsupported, "{}: the post-processor adds more than {} tokens",
           stage.origin(), max_frame_tokens);
    }
  }
  return items;
}

Frame read_template(const Config& stage) {
  Frame frame;
  int texts = 0;
  for (const Item& item : read_items(stage, "single")) {
    if (item.id < 0) {
      ++texts;
    } else {
      (texts == 0 ? frame.before : frame.after).push_back(item.id);
    }
  }
  if (texts != 1) {
    fail(ErrorKind::unsupported, "{}: the post-processor must place the text once, not {} times",
         stage.origin(), texts);
  }
  if (stage.contains("pair")) frame.pair = read_items(stage, "pair");
  for (const TokenId text : {Item::first_text, Item::second_text}) {
    if (std::ranges::count(frame.pair, text, &Item::id) != 1) frame.pair.clear();
  }
  return frame;
}

Frame read_frame(const Config& stage) {
  const std::string type = stage.string("type");
  if (type == "TemplateProcessing") return read_template(stage);
  if (type != "BertProcessing" && type != "RobertaProcessing")
    refuse_stage(stage, "post-processor");
  // read_outline has left only the id of each.
  const auto id = [&](const char* key) {
    return checked_id(stage.integer(key), key, stage.origin());
  };
  return (type == "BertProcessing" ? bert_frame : roberta_frame)(id("cls"), id("sep"));
}

}  // namespace

Frame read_post_processor(const Config& tokenizer) {
  Frame frame;
  int frames = 0;
  for (const Config& stage : listed_stages(tokenizer, "post_processor", "processors")) {
    if (stage.string("type") == "ByteLevel") continue;  // It adjusts offsets, and no ids.
    const Frame outer = read_frame(stage);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
    frame.pair = ++frames == 1 ? outer.pair : std::vector<Item>();
  }
  return frame;
}

Frame bert_frame(TokenId cls, TokenId sep) {
  return {{cls}, {sep}, {{cls}, {Item::first_text}, {sep}, {Item::second_text, 1}, {sep, 1}}};
}

Frame roberta_frame(TokenId cls, TokenId sep) {
  return {{cls}, {sep}, {{cls}, {Item::first_text}, {sep}, {sep}, {Item::second_text}, {sep}}};
}

}  // namespace warploom::text
