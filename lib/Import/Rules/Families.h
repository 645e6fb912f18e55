// The families of rules, one per source file.
#pragma once

#include "../Rule.h"

namespace llvmjit::importer {

void addActivationGradientRules(RuleTable &rules);
void addActivationRules(RuleTable &rules);
void addArithmeticRules(RuleTable &rules);
void addAttentionRules(RuleTable &rules);
void addConvolutionRules(RuleTable &rules);
void addDataMovementRules(RuleTable &rules);
void addFactoryRules(RuleTable &rules);
void addIndexingRules(RuleTable &rules);
void addLossRules(RuleTable &rules);
void addNormalizationRules(RuleTable &rules);
void addPointwiseRules(RuleTable &rules);
void addPoolingRules(RuleTable &rules);
void addProductGradientRules(RuleTable &rules);
void addProductRules(RuleTable &rules);
void addReductionRules(RuleTable &rules);
void addResizingRules(RuleTable &rules);

} // namespace llvmjit::importer
