#include "backends/vulkan/spirv.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>

#include <memory>
#include <string>

#include "base/fail.h"

namespace warploom::vulkan {

std::vector<std::uint32_t> compile_to_spirv(std::string_view source) {
  [[maybe_unused]] static const int is_started = glslang_initialize_process();
  const std::string code(source);
  const auto rules =
      static_cast<glslang_messages_t>(GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT);
  // From SPIR-V 1.6 on, the size of a subgroup may differ from what the device reports.
  const glslang_input_t input{.language = GLSLANG_SOURCE_GLSL,
                              .stage = GLSLANG_STAGE_COMPUTE,
                              .client = GLSLANG_CLIENT_VULKAN,
                              .client_version = GLSLANG_TARGET_VULKAN_1_2,
                              .target_language = GLSLANG_TARGET_SPV,
                              .target_language_version = GLSLANG_TARGET_SPV_1_5,
                              .code = code.c_str(),
                              .default_version = 450,
                              .default_profile = GLSLANG_NO_PROFILE,
                              .messages = rules,
                              .resource = glslang_default_resource()};
  const std::unique_ptr<glslang_shader_t, void (*)(glslang_shader_t*)> shader(
      glslang_shader_create(&input), glslang_shader_delete);
  if (glslang_shader_preprocess(shader.get(), &input) == 0 ||
      glslang_shader_parse(shader.get(), &input) == 0)
    fail(ErrorKind::internal, "cannot compile a shader:\n{}",
         glslang_shader_get_info_log(shader.get()));

  const std::unique_ptr<glslang_program_t, void (*)(glslang_program_t*)> program(
      glslang_program_create(), glslang_program_delete);
  glslang_program_add_shader(program.get(), shader.get());
  if (glslang_program_link(program.get(), rules) == 0)
    fail(ErrorKind::internal, "cannot link a shader:\n{}",
         glslang_program_get_info_log(program.get()));
  glslang_program_SPIRV_generate(program.get(), GLSLANG_STAGE_COMPUTE);
  std::vector<std::uint32_t> words(glslang_program_SPIRV_get_size(program.get()));
  glslang_program_SPIRV_get(program.get(), words.data());
  return words;
}

bool compiler_knows_bf16() {
  return std::pair(GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR) >= std::pair(15, 3);
}

}  // namespace warploom::vulkan
