// accumulators[output, segment, row] += the curve's difference from the player's previous segment. A player's first
// segment gets its difference from segment 0, and segment 0 gets the row's own sum of leaves.
// plan has the fields of SegmentPlan. plan.tree_offsets is (trees + 1,), and a chunk's items are trees.

constexpr u32 ANY_PLAYER = ~0u;

// An edge that the row does not take, but some grid points do. `split_value` is the row's value at the edge's split.
struct PendingEdge {
  u32 edge;
  double split_value;
};

// Follows the row from `split` to a leaf, and returns that leaf's value. It pushes the edges that the row does not
// take at the splits on `player`. Their depths increase along the stack, so MAX_DEPTH entries suffice.
DEVICE double descend(const Tile& tile, const DependencePlan& plan, u32 row, int split, u32 player,
                      Stack<PendingEdge, MAX_DEPTH>& pending, int& pending_count) {
  const int first_pushed = pending_count;
  double value;
  while (true) {
    const SplitCondition condition = load_record(tile.conditions + split);
    const int side = !route_row(condition, tile.features + row, tile.row_stride, tile.category_sets);
    const u32 other_edge = 2u * split + !side;
    if ((player == ANY_PLAYER || player == condition.accumulator) &&
        plan.edge_offsets[other_edge] < plan.edge_offsets[other_edge + 1])
      pending[pending_count++].edge = other_edge;
    const SplitNode& node = plan.nodes[split];
    split = get_child(node, side);
    if (split < 0) {
      value = get_child_value(node, side);
      break;
    }
  }
  for (int index = first_pushed; index < pending_count; index++) pending[index].split_value = value;
  return value;
}

KERNEL accumulate_curve_differences(const Tile tile, const DependencePlan plan) {
  char* arena = tile.stack_arena;
  Stack<PendingEdge, MAX_DEPTH> pending(arena);
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    if (row >= tile.row_count) continue;
    const Accumulators accumulators(tile, row, *chunk);
    for (int tree = chunk->first_item; tree < chunk->stop_item; tree++) {
      const int root = plan.tree_offsets[tree];
      const u32 first_accumulator = plan.nodes[root].output * plan.segment_count;
      int pending_count = 0;
      accumulators.add(first_accumulator, descend(tile, plan, row, root, ANY_PLAYER, pending, pending_count));
      while (pending_count) {
        const PendingEdge item = pending[--pending_count];
        const int split = item.edge / 2, side = item.edge % 2;
        const int child = get_child(plan.nodes[split], side);
        const double value =
            child < 0 ? get_child_value(plan.nodes[split], side)
                      : descend(tile, plan, row, child, tile.conditions[split].accumulator, pending, pending_count);
        double term = value - item.split_value;
        for (i64 index = plan.edge_offsets[item.edge]; index < plan.edge_offsets[item.edge + 1]; index++) {
          accumulators.add(first_accumulator + plan.boundaries[index], term);
          term = -term;
        }
      }
    }
  }
}
