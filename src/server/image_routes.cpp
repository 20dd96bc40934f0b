// /v1/images/generations, /v1/images/edits and /v1/segment.

#include <fmt/format.h>

#include "base/base64.h"
#include "base/parse.h"
#include "server/service.h"

namespace warploom::server {
namespace {

constexpr std::int64_t most_reference_pixels = 1 << 26, longest_side = 4096;
constexpr std::size_t most_references = 16, most_phrases = 64;

Image read_upload(const FormPart& file) {
  return decode_image(file.content, {.max_pixels = most_reference_pixels});
}

void read_size(const Request& request, ImagineOptions& options) {
  const std::string size = request.text("size").value_or("auto");
  if (size == "auto") return;
  std::string_view rest = size;
  const std::int64_t width = parse_count(take_until(rest, 'x')).value_or(0);
  const std::int64_t height = parse_count(rest).value_or(0);
  if (std::min(width, height) < 1 || std::max(width, height) > longest_side) {
    refuse("size",
           fmt::format("must be auto, or such as 1024x768 with sides of up to {}", longest_side));
  }
  options.width = static_cast<int>(width);
  options.height = static_cast<int>(height);
}

ImagineOptions imagine_options(const Request& request) {
  request.forbid_all(
      {"mask", "width", "height", "num_inference_steps", "guidance_scale", "strength"});
  request.forbid("partial_images", 0);
  request.choice("response_format", {"b64_json"});
  request.choice("background", {"auto", "opaque"});
  ImagineOptions options{.guidance = request.number("guidance", 0, 1000),
                         .negative_prompt = request.text("negative_prompt").value_or(""),
                         .seed = request.seed(),
                         .count = static_cast<int>(request.integer("n", 1, 10).value_or(1))};
  if (const auto steps = request.integer("steps", 1, 200)) options.steps = static_cast<int>(*steps);
  if (request.find("variant"))
    options.variant = request.choice("variant", {"distilled", "base", "kv"});
  read_size(request, options);
  return options;
}

/// The response to a request for images, but for its events.
Json imagine(Service& service, const Request& request) {
  ServedModel& model = service.model_for(request, Task::imagine);
  const std::string prompt = request.required_text("prompt");
  const std::string format = request.choice("output_format", {"png", "jpeg", "webp"});
  ImageWriteOptions writing;
  writing.quality =
      static_cast<int>(request.integer("output_compression", 1, 100).value_or(writing.quality));
  ImagineOptions options = imagine_options(request);
  options.reporter = request.reporter(service.log);

  // Uploads are decoded in turn too, or those that wait could fill the memory.
  auto turn = model.take_turn(request);
  for (const FormPart* file : request.files("image"))
    options.references.push_back(read_upload(*file));
  const std::vector<Picture> pictures = model.image_generator->imagine(prompt, options);
  turn.unlock();

  service.count(request, "images", std::ssize(pictures));
  Json data = Json::array();
  for (const Picture& picture : pictures) {
    data.push_back(
        {{"b64_json", to_base64(encode_image(picture.image, parse_image_format(format), writing))},
         {"seed", picture.seed}});
  }
  const Image& first = pictures.front().image;
  return {{"created", unix_time()},
          {"output_format", format},
          {"size", fmt::format("{}x{}", first.width(), first.height())},
          {"data", std::move(data)}};
}

Answer answer_with_images(Service& service, const Request& request, const char* event_type) {
  if (!request.flag("stream")) return {to_text(imagine(service, request))};
  return {.events = [&service, &request, event_type](const Emit& emit) {
    Json whole = imagine(service, request);
    for (Json& event : whole["data"]) {
      event["type"] = event_type;
      event["created_at"] = whole["created"];
      for (const char* key : {"output_format", "size"}) event[key] = whole[key];
      emit({to_text(event)});
    }
  }};
}

/// Each field of this name is `count` numbers with commas between them.
std::vector<std::vector<double>> read_places(const Request& request, const std::string& name,
                                             std::size_t count) {
  std::vector<std::vector<double>> places;
  for (const std::string& text : request.texts(name)) {
    const Json list = parse_or_null("[" + text + "]");
    if (list.size() != count ||
        !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_number))) {
      refuse(name, count == 2 ? "must be X,Y" : "must be X0,Y0,X1,Y1");
    }
    places.push_back(list.get<std::vector<double>>());
  }
  return places;
}

Box to_box(const std::vector<double>& n) { return {n[0], n[1], n[2], n[3]}; }

std::vector<ConceptPrompt> read_concepts(const Request& request) {
  std::vector<ExampleBox> examples;
  for (const bool positive : {true, false}) {
    for (const auto& box : read_places(request, positive ? "example" : "negative_example", 4)) {
      examples.push_back({to_box(box), positive});
    }
  }
  std::vector<ConceptPrompt> concepts;
  for (const std::string& phrase : request.texts("text")) concepts.push_back({phrase, examples});
  if (concepts.size() > most_phrases)
    refuse("text", fmt::format("may be given {} times", most_phrases));
  if (concepts.empty() && !examples.empty()) concepts.push_back({"", examples});
  return concepts;
}

/// Without its mask, which is decoded later.
ObjectPrompt read_object(const Request& request) {
  ObjectPrompt object;
  for (const bool positive : {true, false}) {
    for (const auto& point : read_places(request, positive ? "point" : "negative_point", 2)) {
      object.points.push_back({point[0], point[1], positive});
    }
  }
  const auto boxes = read_places(request, "box", 4);
  if (boxes.size() > 1) refuse("box", "selects one object, and may be given once");
  if (!boxes.empty()) object.box = to_box(boxes.front());
  return object;
}

}  // namespace

Answer generate_images(Service& service, const Request& request) {
  request.forbid("image");
  return answer_with_images(service, request, "image_generation.completed");
}

Answer edit_images(Service& service, const Request& request) {
  if (const std::size_t count = request.files("image").size();
      count < 1 || count > most_references) {
    refuse("image",
           fmt::format("must be 1 to {} files, uploaded as multipart/form-data", most_references));
  }
  return answer_with_images(service, request, "image_edit.completed");
}

Answer segment_image(Service& service, const Request& request) {
  ServedModel& model = service.model_for(request, Task::segment);
  const FormPart& file = request.file("image");
  const std::vector<ConceptPrompt> concepts = read_concepts(request);
  ObjectPrompt object = read_object(request);
  const bool has_mask = request.find("mask") || !request.files("mask").empty();
  const bool selects = object.box || !object.points.empty() || has_mask;
  if (selects != concepts.empty()) {
    throw ApiError(400,
                   "give either 'text' or 'example', to find all of a kind, or 'box', 'point' or "
                   "'mask', to select one object");
  }
  if (selects && (request.find("threshold") || request.find("max_objects"))) {
    throw ApiError(400, "'threshold' and 'max_objects' apply only to 'text' and 'example'");
  }
  const SelectOptions selecting{request.flag("multimask")};
  if (selecting.multimask && !selects) refuse("multimask", "applies only to one object");
  const DetectOptions detecting{
      request.number("threshold", 0, 1).value_or(DetectOptions().threshold),
      static_cast<int>(request.integer("max_objects", 1, 1 << 24).value_or(0))};

  const auto turn = model.take_turn(request);
  if (has_mask) object.mask = read_upload(request.file("mask"));
  const Segmenter& segmenter = *model.segmenter;
  const EncodedImage image = segmenter.encode(read_upload(file));
  request.throw_if_client_left();
  const auto objects = selects ? segmenter.select(image, object, selecting)
                               : segmenter.detect(image, concepts, detecting);
  service.count(request, "images", 1);
  return {format_segmentation(file.filename, image.width, image.height, objects)};
}

}  // namespace warploom::server
