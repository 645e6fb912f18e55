// Gathers the rules of every family.

#include "Families.h"

namespace llvmjit::importer {

void addRules(RuleTable &rules) {
  addActivationGradientRules(rules);
  addActivationRules(rules);
  addArithmeticRules(rules);
  addAttentionRules(rules);
  addConvolutionRules(rules);
  addDataMovementRules(rules);
  addFactoryRules(rules);
  addIndexingRules(rules);
  addLossRules(rules);
  addNormalizationRules(rules);
  addPointwiseRules(rules);
  addPoolingRules(rules);
  addProductGradientRules(rules);
  addProductRules(rules);
  addReductionRules(rules);
  addResizingRules(rules);
}

} // namespace llvmjit::importer
