// Printing and parsing of expressions, arguments, the tensor type and `trace.graph`.

#include "Trace/Trace.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using Delimiter = AsmParser::Delimiter;

namespace llvmjit::trace {
namespace {

constexpr unsigned maxNesting = 100;

class ExprParser {
public:
  explicit ExprParser(AsmParser &parser) : parser(parser) {}

  ParseResult parseList(Exprs &exprs) {
    return parser.parseCommaSeparatedList(Delimiter::Square,
                                          [&] { return parseSum(exprs.emplace_back()); });
  }

  ParseResult parseSum(Expr &sum) {
    return nested([&]() -> ParseResult {
      sum = 0;
      bool negative = succeeded(parser.parseOptionalMinus());
      do {
        Expr term = negative ? -1 : 1, factor;
        do {
          if (parseFactor(factor))
            return failure();
          term *= factor;
        } while (succeeded(parser.parseOptionalStar()));
        sum += term;
        negative = succeeded(parser.parseOptionalMinus());
      } while (negative || succeeded(parser.parseOptionalPlus()));
      return success();
    });
  }

  ParseResult parseArguments(Argument::List &list) {
    return parser.parseCommaSeparatedList(Delimiter::Square,
                                          [&] { return parseArgument(list.emplace_back()); });
  }

private:
  ParseResult nested(function_ref<ParseResult()> parse) {
    if (++depth > maxNesting)
      return parser.emitError(parser.getCurrentLocation(), "nested deeper than ") << maxNesting;
    ParseResult result = parse();
    --depth;
    return result;
  }

  ParseResult parseFactor(Expr &factor) {
    uint64_t number = 0;
    if (OptionalParseResult parsed = parser.parseOptionalInteger(number); parsed.has_value()) {
      factor = int64_t(number);
      return *parsed;
    }
    SMLoc where = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    if (name == "floordiv" || name == "min" || name == "max") {
      Expr a, b;
      if (parser.parseLParen() || parseSum(a) || parser.parseComma() || parseSum(b) ||
          parser.parseRParen())
        return failure();
      if (name == "floordiv" && b == 0)
        return parser.emitError(where, "division by zero");
      factor = name == "floordiv" ? floorDiv(a, b) : name == "min" ? min(a, b) : max(a, b);
      return success();
    }
    size_t kind = StringRef("sndi").find(name.front());
    unsigned id = 0;
    if (kind == StringRef::npos || name.drop_front().getAsInteger(10, id))
      return parser.emitError(where, "expected a variable such as s0, n1, d2 or i0, found ")
             << name;
    factor = Expr(Atom{static_cast<Atom::Kind>(kind), id});
    return success();
  }

  ParseResult parseArgument(Argument &argument) {
    auto &value = argument.value;
    auto next = [&](StringRef keyword) { return succeeded(parser.parseOptionalKeyword(keyword)); };
    if (next("none"))
      return success();
    if (bool truth = next("true"); truth || next("false")) {
      value = truth;
      return success();
    }
    if (next("float"))
      return parser.parseFloat(value.emplace<double>());
    if (next("item"))
      return parser.parseInteger(value.emplace<FloatRef>().id);
    if (next("object"))
      return parser.parseInteger(value.emplace<ObjectRef>().id);
    if (next("tensor"))
      return parser.parseInteger(std::get<TensorRef>(value = TensorRef{0}).id);
    if (next("view")) {
      auto &[id, view] = std::get<TensorRef>(value = TensorRef{0, Layout{}});
      return failure(parser.parseInteger(id) || parseList(view->sizes) ||
                     parseList(view->strides) || parser.parsePlus() || parseSum(view->offset));
    }
    if (std::string text; succeeded(parser.parseOptionalString(&text))) {
      value = text;
      return success();
    }
    if (failed(parser.parseOptionalLSquare()))
      return parseSum(value.emplace<Expr>());
    auto &list = value.emplace<Argument::List>();
    if (succeeded(parser.parseOptionalRSquare()))
      return success();
    return nested([&] {
      return failure(parser.parseCommaSeparatedList([&] {
        return parseArgument(list.emplace_back());
      }) || parser.parseRSquare());
    });
  }

  AsmParser &parser;
  unsigned depth = 0;
};

struct ArgumentPrinter {
  AsmPrinter &printer;

  void operator()(std::monostate) { printer << "none"; }
  void operator()(bool truth) { printer << (truth ? "true" : "false"); }
  void operator()(const Expr &expr) { printer << expr.str(); }
  void operator()(double number) { (printer << "float ").printFloat(APFloat(number)); }
  void operator()(const std::string &text) { printer.printString(text); }
  void operator()(FloatRef number) { printer << "item " << number.id; }
  void operator()(ObjectRef object) { printer << "object " << object.id; }
  void operator()(const TensorRef &tensor) {
    printer << (tensor.view ? "view " : "tensor ") << tensor.id;
    if (const std::optional<Layout> &view = tensor.view)
      printer << " " << str(view->sizes) << " " << str(view->strides) << " + "
              << view->offset.str();
  }
  void operator()(const Argument::List &list) {
    printer << "[";
    llvm::interleaveComma(list, printer, [&](const Argument &a) { std::visit(*this, a.value); });
    printer << "]";
  }
};

} // namespace

Attribute ExprAttr::parse(AsmParser &parser, Type) {
  Expr expr;
  if (parser.parseLess() || ExprParser(parser).parseSum(expr) || parser.parseGreater())
    return {};
  return get(parser.getContext(), expr);
}

void ExprAttr::print(AsmPrinter &printer) const { printer << "<" << getValue().str() << ">"; }

// In an op's own syntax the lists stand bare. As `#trace.exprs<[...]>` they need the brackets.
template <typename AttrT, typename List>
static Attribute parseBracketed(AsmParser &parser, ParseResult (ExprParser::*parse)(List &)) {
  List list;
  if (parser.parseLess() || (ExprParser(parser).*parse)(list) || parser.parseGreater())
    return {};
  return AttrT::get(parser.getContext(), list);
}

Attribute ExprsAttr::parse(AsmParser &parser, Type) {
  return parseBracketed<ExprsAttr>(parser, &ExprParser::parseList);
}

void ExprsAttr::print(AsmPrinter &printer) const { printer << "<" << str(getValue()) << ">"; }

Attribute ArgumentsAttr::parse(AsmParser &parser, Type) {
  return parseBracketed<ArgumentsAttr>(parser, &ExprParser::parseArguments);
}

void ArgumentsAttr::print(AsmPrinter &printer) const {
  printer << "<";
  ArgumentPrinter{printer}(getValue());
  printer << ">";
}

ParseResult parseExprs(AsmParser &parser, ExprsAttr &attribute) {
  Exprs exprs;
  if (ExprParser(parser).parseList(exprs))
    return failure();
  attribute = ExprsAttr::get(parser.getContext(), exprs);
  return success();
}

void printExprs(AsmPrinter &printer, Operation *, ExprsAttr attribute) {
  printer << str(attribute.getValue());
}

ParseResult parseArguments(AsmParser &parser, ArgumentsAttr &attribute) {
  Argument::List list;
  if (ExprParser(parser).parseArguments(list))
    return failure();
  attribute = ArgumentsAttr::get(parser.getContext(), list);
  return success();
}

void printArguments(AsmPrinter &printer, Operation *, ArgumentsAttr attribute) {
  ArgumentPrinter{printer}(attribute.getValue());
}

Type TensorType::parse(AsmParser &parser) {
  SMLoc where = parser.getCurrentLocation();
  ExprsAttr sizes, strides;
  Type elementType;
  if (parser.parseLess() || parseExprs(parser, sizes) || parser.parseComma() ||
      parser.parseType(elementType) ||
      (succeeded(parser.parseOptionalComma()) && parseExprs(parser, strides)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<TensorType>(where, parser.getContext(), sizes, elementType, strides);
}

void TensorType::print(AsmPrinter &printer) const {
  printer << "<" << str(getSizes()) << ", " << getElementType();
  if (isPlaced())
    printer << ", " << str(getStrides());
  printer << ">";
}

ParseResult GraphOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::Argument> arguments;
  if (parser.parseSymbolName(state.getOrAddProperties<Properties>().sym_name) ||
      parser.parseArgumentList(arguments, Delimiter::Paren, /*allowType=*/true) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  return parser.parseRegion(*state.addRegion(), arguments);
}

void GraphOp::print(OpAsmPrinter &printer) {
  (printer << " ").printSymbolName(getSymName());
  printer << "(";
  llvm::interleaveComma(getBody()->getArguments(), printer,
                        [&](BlockArgument argument) { printer.printRegionArgument(argument); });
  printer << ")";
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {getSymNameAttrName()});
  (printer << " ").printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

} // namespace llvmjit::trace
