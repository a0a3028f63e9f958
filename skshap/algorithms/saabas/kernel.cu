// accumulators[the split's player, row] += the child's mean - the split's mean, for each split on the row's path.
// plan.tree_offsets is (trees + 1,) and plan.nodes is (splits,). A chunk's items are trees.

KERNEL accumulate_saabas_values(const Tile tile, const SaabasPlan plan) {
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    const Accumulators accumulators(tile, row, *chunk);
    for (int tree = chunk->first_item; tree < chunk->stop_item; tree++) {
      int split = plan.tree_offsets[tree];
      const SplitNode& root = plan.nodes[split];
      double mean = root.second_value + root.cover_fraction * (root.first_value - root.second_value);
      while (split >= 0) {
        const SplitCondition condition = tile.conditions[split];
        const int side = !route_row(condition, tile.features + row, tile.row_stride, tile.category_sets);
        const double child_mean = get_child_value(plan.nodes[split], side);
        split = get_child(plan.nodes[split], side);
        accumulators.add(condition.accumulator, child_mean - mean);
        mean = child_mean;
      }
    }
    accumulators.flush(*chunk);
  }
}
