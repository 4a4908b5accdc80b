// Analyses of the graph whose nodes are a kernel's instructions, and one more for its exit.
#include <algorithm>
#include <utility>

#include "tests/cuda_sim/program.h"

namespace cuda_sim {
namespace {

using Edges = std::vector<std::vector<int>>;
constexpr int kNone = -1;

Edges find_successors(const std::vector<Instruction>& code) {
  const int exit = static_cast<int>(code.size());
  Edges successors(exit + 1);
  for (int i = 0; i < exit; ++i) {
    const Instruction& instruction = code[i];
    if (instruction.is_branch()) successors[i].push_back(instruction.target);
    if (instruction.control == Control::Exit) successors[i].push_back(exit);
    if (successors[i].empty() || instruction.guard != kZeroRow) successors[i].push_back(i + 1);
  }
  return successors;
}

Edges reverse(const Edges& edges) {
  Edges reversed(edges.size());
  for (size_t from = 0; from < edges.size(); ++from) {
    for (const int to : edges[from]) reversed[to].push_back(static_cast<int>(from));
  }
  return reversed;
}

struct DepthFirstOrder {
  std::vector<int> nodes;  ///< Those reachable, each after all that were first reached through it.
  std::vector<int> rank;   ///< Each node's place in `nodes`, or kNone.
};

DepthFirstOrder post_order(const Edges& edges, int root) {
  DepthFirstOrder order{.rank = std::vector<int>(edges.size(), kNone)};
  std::vector<bool> seen(edges.size());
  std::vector<std::pair<int, size_t>> path{{root, 0}};
  seen[root] = true;
  while (!path.empty()) {
    auto& [node, next_edge] = path.back();
    if (next_edge == edges[node].size()) {
      order.rank[node] = static_cast<int>(order.nodes.size());
      order.nodes.push_back(node);
      path.pop_back();
    } else if (const int next = edges[node][next_edge++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
  return order;
}

/// For each node, the first other that every path to the exit passes; kNone if there is no path.
std::vector<int> post_dominators(const Edges& successors, const Edges& predecessors) {
  const int exit = static_cast<int>(successors.size()) - 1;
  const DepthFirstOrder order = post_order(predecessors, exit);
  std::vector<int> parent(successors.size(), kNone);
  parent[exit] = exit;
  const auto common_ancestor = [&](int a, int b) {
    while (a != b) {
      int& lower = order.rank[a] < order.rank[b] ? a : b;
      lower = parent[lower];
    }
    return a;
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (auto node = order.nodes.rbegin() + 1; node != order.nodes.rend(); ++node) {
      int meeting = kNone;
      for (const int next : successors[*node]) {
        if (parent[next] != kNone)
          meeting = meeting == kNone ? next : common_ancestor(meeting, next);
      }
      changed |= std::exchange(parent[*node], meeting) != meeting;
    }
  }
  return parent;
}

/// Calls `enter` on nodes backwards from `pending`, going on wherever it returns true.
template <class Enter>
void walk_back(const Edges& predecessors, std::vector<int> pending, Enter enter) {
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    if (enter(node))
      pending.insert(pending.end(), predecessors[node].begin(), predecessors[node].end());
  }
}

/// Goes by the graph, since LLVM also branches backwards to blocks that it has merely moved.
std::vector<std::vector<int>> find_loops(const Edges& successors, const Edges& predecessors) {
  const DepthFirstOrder order = post_order(successors, 0);
  std::vector<std::vector<int>> loops;
  std::vector<int> last_header(successors.size(), kNone);
  for (const int header : order.nodes) {
    std::vector<int> latches;
    for (const int from : predecessors[header]) {
      if (order.rank[from] != kNone && order.rank[from] <= order.rank[header])
        latches.push_back(from);
    }
    if (latches.empty()) continue;
    std::vector<int>& body = loops.emplace_back(1, header);
    last_header[header] = header;
    walk_back(predecessors, std::move(latches), [&](int node) {
      if (std::exchange(last_header[node], header) == header) return false;
      body.push_back(node);
      return true;
    });
  }
  return loops;
}

int most_live_words(const Kernel& kernel, const Edges& predecessors) {
  Edges needed_after(kernel.row_words.size());
  for (size_t i = 0; i < kernel.code.size(); ++i) {
    for (const Row row : kernel.code[i].sources) {
      if (kernel.row_words[row] == 0) continue;
      needed_after[row].insert(needed_after[row].end(), predecessors[i].begin(),
                               predecessors[i].end());
    }
  }
  std::vector<int> live_words(predecessors.size());
  std::vector<Row> last_row(predecessors.size(), kZeroRow);
  for (Row row = kFirstFreeRow; row < needed_after.size(); ++row) {
    walk_back(predecessors, std::move(needed_after[row]), [&](int node) {
      if (std::exchange(last_row[node], row) == row) return false;
      live_words[node] += kernel.row_words[row];
      return std::ranges::count(kernel.code[node].destinations, row) == 0;
    });
  }
  return std::ranges::max(live_words);
}

}  // namespace

void analyse_control_flow(Kernel& kernel) {
  const Edges successors = find_successors(kernel.code);
  const Edges predecessors = reverse(successors);
  const std::vector<int> meetings = post_dominators(successors, predecessors);
  for (size_t i = 0; i < kernel.code.size(); ++i) kernel.code[i].reconvergence = meetings[i];
  kernel.loops = find_loops(successors, predecessors);
  kernel.live_registers = most_live_words(kernel, predecessors);
}

}  // namespace cuda_sim
