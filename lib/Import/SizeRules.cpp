// The result sizes of common library operators, in terms of their arguments' symbols.
//
// Without a rule each size is a new symbol, which is right but hides equalities from fusion. A rule
// must hold whenever the operator succeeds; it need not check what the operator checks.

#include "LibraryCall.h"

namespace llvmjit::importer {
namespace {

class Sizes {
public:
  Sizes(Op &op, const TensorTable &tensors) : op(op), tensors(tensors) {}

  const Exprs &of(llvm::StringRef name) const {
    require(op.isTensor(name), "no such tensor");
    return tensors[op.argument(name).getIf<TensorRef>()->id].layout.sizes;
  }
  const Exprs &first() const { return of(op.call.parameters.front().name); }

  Op &op;

private:
  const TensorTable &tensors;
};

using Shapes = std::vector<Exprs>;

Exprs withLast(Exprs sizes, const Expr &last) {
  sizes.back() = last;
  return sizes;
}

Shapes likeFirst(const Sizes &sizes) { return {sizes.op.call.results.size(), sizes.first()}; }

Shapes fromSizeArgument(const Sizes &sizes) { return {sizes.op.integers("size")}; }

Shapes matrixProduct(const Sizes &sizes) {
  if (sizes.op.has("batch1"))
    return {withLast(sizes.of("batch1"), sizes.of("batch2").back())};
  return {withLast(sizes.of(sizes.op.has("mat1") ? "mat1" : "self"), sizes.of("mat2").back())};
}

Shapes matrixVector(const Sizes &sizes) {
  return {{sizes.of(sizes.op.has("mat") ? "mat" : "self").front()}};
}

Shapes convolution(const Sizes &sizes) {
  Op &op = sizes.op;
  const Exprs &weight = sizes.of("weight");
  Exprs result = sizes.of("input");
  bool transposed = op.flag("transposed");
  result[1] = transposed ? weight[1] * op.integer("groups") : weight[0];
  for (size_t dim = 2; dim < result.size(); ++dim) {
    auto setting = [&](llvm::StringRef name) {
      Exprs values = op.integers(name);
      return values.size() == 1 ? values[0] : values.at(dim - 2);
    };
    Expr lost = setting("dilation") * (weight[dim] - 1) - setting("padding") * 2;
    result[dim] = transposed
                      ? (result[dim] - 1) * setting("stride") + lost + setting("output_padding") + 1
                      : floorDiv(result[dim] - lost - 1, setting("stride")) + 1;
  }
  return {result};
}

Shapes attention(const Sizes &sizes) {
  const Exprs &query = sizes.of("query");
  return {withLast(query, sizes.of("value").back()), {query.begin(), query.end() - 1}};
}

Shapes topk(const Sizes &sizes) {
  Exprs result = sizes.first();
  if (!result.empty())
    result[sizes.op.dim("dim", result.size())] = sizes.op.integer("k");
  return {result, result};
}

} // namespace

bool isTotal(llvm::StringRef name) {
  return name.consume_front("aten::") &&
         (llvm::is_contained({"mm", "addmm", "bmm", "baddbmm", "convolution", "cumsum"}, name) ||
          name == "_scaled_dot_product_flash_attention_for_cpu");
}

std::vector<Exprs> predictSizes(Op &op, const TensorTable &tensors) {
  static const llvm::StringMap<Shapes (*)(const Sizes &)> rules = {
      {"mm", matrixProduct},
      {"addmm", matrixProduct},
      {"bmm", matrixProduct},
      {"baddbmm", matrixProduct},
      {"mv", matrixVector},
      {"addmv", matrixVector},
      {"convolution", convolution},
      {"_scaled_dot_product_flash_attention_for_cpu", attention},
      {"topk", topk},
      {"sort", likeFirst},
      {"cumsum", likeFirst},
      {"cumprod", likeFirst},
      {"cummax", likeFirst},
      {"cummin", likeFirst},
      {"logcumsumexp", likeFirst},
      {"index_put", likeFirst},
      {"bernoulli", likeFirst},
      {"native_dropout", likeFirst},
      {"rand_like", likeFirst},
      {"randn_like", likeFirst},
      {"randint_like", likeFirst},
      {"rand", fromSizeArgument},
      {"randn", fromSizeArgument},
      {"randint", fromSizeArgument},
  };
  llvm::StringRef name = op.call.name;
  require(name.consume_front("aten::"), "not an ATen operator");
  Sizes sizes(op, tensors);
  if (name.ends_with("_") && op.call.parameters.front().isWritten)
    return likeFirst(sizes);
  auto rule = rules.lookup(name);
  require(rule, "no size rule");
  return rule(sizes);
}

} // namespace llvmjit::importer
