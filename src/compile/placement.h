#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compile/residence.h"

namespace warploom::compile {

/// A device together with the CPU behind it. Each question about a step goes to the one that will
/// run it, so no pass makes a kernel that its runner cannot take.
class Placement final : public Target {
 public:
  /// `host` is called only if a step falls back. `forced` is CompileOptions::on_host.
  Placement(const Target& device, std::function<const Target&()> host,
            std::vector<std::string> forced, Residences residences = {});

  bool prefers_half() const override { return device_.prefers_half(); }
  bool mixes_operand_types() const override { return device_.mixes_operand_types(); }
  bool multiplies_bytes() const override { return device_.multiplies_bytes(); }
  bool has_byte_dot_products() const override { return device_.has_byte_dot_products(); }
  bool loops_over_rows() const override { return device_.loops_over_rows(); }
  bool rounds_activations() const override { return device_.rounds_activations(); }
  bool multiplies_fp8() const override { return device_.multiplies_fp8(); }
  Choosing choosing() const override { return device_.choosing(); }
  bool packs_weights() const override { return device_.packs_weights(); }
  Residence residence_of(const Tensor& weight) const override {
    return residence_among(residences_, weight);
  }
  bool accepts_attention(std::int64_t d, std::int64_t e, bool is_paged) const override;
  bool accepts(const MatmulKernel& kernel, const Program& program) const override;
  bool runs(const Kernel& step, const Program& program) const override;
  bool guards_stores(const MatmulKernel& kernel) const override;
  std::string implementation(const Kernel& step, const Program& program) const override;

  std::string implementation_on(bool on_host, const Kernel& step, const Program& program) const;

 private:
  bool is_forced(std::string_view name) const;
  bool is_forced(const Expr& expr) const;
  bool is_forced(const Kernel& step) const;

  const Target& device_;
  std::function<const Target&()> host_;
  std::vector<std::string> forced_;
  Residences residences_;
};

}  // namespace warploom::compile
