// Dinic's maximum flow, without recursion, since a graph may be a chain of any length.

#include "MinCut.h"

#include <algorithm>

namespace llvmjit::importer {

size_t MinCut::addNode() {
  outgoing.emplace_back();
  return outgoing.size() - 1;
}

void MinCut::addEdge(size_t from, size_t to, double capacity) {
  outgoing[from].push_back(edges.size());
  edges.push_back({to, capacity});
  outgoing[to].push_back(edges.size());
  edges.push_back({from, 0});
}

void MinCut::measureDistances() {
  distances.assign(outgoing.size(), 0);
  distances[source] = 1;
  std::vector<size_t> queue = {source};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (size_t edge : outgoing[queue[next]]) {
      if (auto [to, room] = edges[edge]; room > 0 && !distances[to]) {
        distances[to] = distances[queue[next]] + 1;
        queue.push_back(to);
      }
    }
  }
}

void MinCut::saturateShortestPaths() {
  std::vector<size_t> tried(outgoing.size()), path;
  while (tried[source] < outgoing[source].size()) {
    size_t node = path.empty() ? source : edges[path.back()].to;
    if (node == sink) {
      double flow = uncuttable;
      for (size_t edge : path)
        flow = std::min(flow, edges[edge].room);
      for (size_t edge : path) {
        edges[edge].room -= flow;
        edges[edge ^ 1].room += flow;
      }
      path.clear();
    } else if (tried[node] == outgoing[node].size()) {
      distances[node] = 0;
      path.pop_back();
    } else if (size_t edge = outgoing[node][tried[node]];
               edges[edge].room > 0 && distances[edges[edge].to] == distances[node] + 1) {
      path.push_back(edge);
    } else {
      ++tried[node];
    }
  }
}

std::vector<bool> MinCut::solve() {
  for (measureDistances(); distances[sink]; measureDistances())
    saturateShortestPaths();
  return {distances.begin(), distances.end()};
}

} // namespace llvmjit::importer
