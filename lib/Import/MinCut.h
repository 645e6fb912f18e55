// The cheapest set of edges that separates a source from a sink.
#pragma once

#include <cstddef>
#include <limits>
#include <vector>

namespace llvmjit::importer {

class MinCut {
public:
  static constexpr size_t source = 0, sink = 1;
  static constexpr double uncuttable = std::numeric_limits<double>::infinity();

  size_t addNode();
  void addEdge(size_t from, size_t to, double capacity);

  /// For each node, whether it lies on the source's side. Of equally cheap cuts, this is the one
  /// nearest the source. Some cut must be finite.
  std::vector<bool> solve();

private:
  /// Edges come in pairs, so the reverse of edge `e` is `e ^ 1`.
  struct Edge {
    size_t to;
    double room;
  };

  void measureDistances();
  void saturateShortestPaths();

  std::vector<Edge> edges;
  std::vector<std::vector<size_t>> outgoing{2};
  /// From the source, along edges with room; 0 for a node that cannot be reached.
  std::vector<size_t> distances;
};

} // namespace llvmjit::importer
