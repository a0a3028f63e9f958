// accumulators[player, row] += pair weight * leaf value * leaf_weights[b, a], for each background row and each leaf
// that the pair reaches with b players from the foreground row and a players from the background row.
// cuda_pairs.py gives the shapes. A chunk's items are trees, and its partitions divide the background rows.
//
// A thread follows one pair at a time. Where the two rows take different children at a split on an undecided player,
// the traversal forks: that player first comes from the foreground row, and then from the background row.
//
// MAX_UNIQUE_DEPTH   A multiple of 32 that bounds the number of distinct players on a path.

// Returns the accumulator for the pair of value accumulators a and b, or -1 if that pair has none.
DEVICE i64 find_pair_accumulator(const PairwisePlan& plan, i64 a, i64 b) {
  const i64 key = a < b ? a << 32 | b : b << 32 | a;
  i64 position = 0;
  for (i64 count = plan.pair_count; count > 1; count -= count / 2)
    position += plan.pair_keys[position + count / 2] <= key ? count / 2 : 0;
  return plan.pair_keys[position] == key ? plan.value_accumulator_count + position : -1;
}

// A set of players, by their path indices.
struct PlayerSet {
#if MAX_UNIQUE_DEPTH <= 32
  u32 bits;
  DEVICE PlayerSet(char*&) : bits(0) {}
  DEVICE bool contains(int path_index) { return bits >> path_index & 1; }
  DEVICE void toggle(int path_index) { bits ^= 1u << path_index; }
#else
  Stack<u32, MAX_UNIQUE_DEPTH / 32> bits;
  DEVICE PlayerSet(char*& arena) : bits(arena) {
    for (int word = 0; word < MAX_UNIQUE_DEPTH / 32; word++) bits[word] = 0;
  }
  DEVICE bool contains(int path_index) { return bits[path_index / 32] >> path_index % 32 & 1; }
  DEVICE void toggle(int path_index) { bits[path_index / 32] ^= 1u << path_index % 32; }
#endif
};

KERNEL accumulate_pairs(const Tile tile, const PairwisePlan plan, const BackgroundBlock background) {
  const SplitNode* __restrict__ nodes = plan.nodes;
  const SplitCondition* __restrict__ conditions = tile.conditions;
  char* arena = tile.stack_arena;
  Stack<u32, MAX_UNIQUE_DEPTH> forks(arena);  // Each is 2 * split + the side that the background row takes.
  PlayerSet decided(arena), from_foreground(arena);
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    if (row >= tile.row_count) continue;
    const Accumulators accumulators(tile, row, *chunk);
    for (int tree = chunk->first_item; tree < chunk->stop_item; tree++) {
      const int root = plan.tree_offsets[tree];
      const double* pair_weights = background.pair_weights + nodes[root].output * background.weight_output_stride +
                                   row * background.weight_row_stride;
      const bool is_skipped = nodes[root].subtree_max_unique_depth <= plan.skipped_depth;
      const int partition_count = chunk->partition_count;
      int background_row = is_skipped ? background.row_count : chunk->partition;
      int split = root;
      int side = -1;  // It is -1 until the split has been routed.
      int fork_count = 0;
      int foreground_count = 0;
      // One flat loop over all background rows keeps the threads of a warp busy while others finish a pair.
      while (background_row < background.row_count) {
        const SplitNode& node = nodes[split];
        if (side < 0) {
          const SplitCondition condition = conditions[split];
          const int foreground_side = !route_row(condition, tile.features + row, tile.row_stride, tile.category_sets);
          const u32 sample_row = background.first_row + background_row;
          const int background_side =
              plan.sample_mask_words
                  ? ~plan.sample_masks[split * plan.sample_mask_words + sample_row / 32] >> sample_row % 32 & 1
                  : !route_row(condition, background.features + background_row, background.row_stride, tile.category_sets);
          const int path_index = node.path_index;
          if (foreground_side != background_side && !decided.contains(path_index)) {
            decided.toggle(path_index);
            from_foreground.toggle(path_index);
            forks[fork_count++] = 2u * split + background_side;
            foreground_count++;
          }
          side = from_foreground.contains(path_index) ? foreground_side : background_side;
        }
        const int child = get_child(node, side);
        if (child >= 0 && nodes[child].subtree_max_unique_depth > plan.skipped_depth) {
          split = child;
          side = -1;
          continue;
        }
        if (child < 0 && node.unique_depth > plan.skipped_depth && get_child_value(node, side) != 0) {
          const double value = get_child_value(node, side) * pair_weights[background_row];
          const i64 weight_index = foreground_count * plan.leaf_weight_rows + fork_count - foreground_count;
          const double* weights = plan.leaf_weights + LEAF_WEIGHT_COUNT * weight_index;
          const int first_accumulator = background_row * background.accumulator_stride;
          for (int i = 0; i < fork_count; i++) {
            const int accumulator = conditions[forks[i] / 2].accumulator;
            const int is_background = !from_foreground.contains(nodes[forks[i] / 2].path_index);
            accumulators.add(first_accumulator + accumulator, value * weights[FOREGROUND_WEIGHT + is_background]);
            for (int j = 0; HAS_PAIRS && j < i; j++) {
              const i64 pair = find_pair_accumulator(plan, accumulator, conditions[forks[j] / 2].accumulator);
              if (pair < 0) continue;
              const int is_other_background = !from_foreground.contains(nodes[forks[j] / 2].path_index);
              const double weight = weights[PAIR_WEIGHT + is_background + is_other_background];
              accumulators.add(first_accumulator + pair, value * weight);
            }
          }
        }
        // Backtrack to the last fork whose background side is still to be visited.
        while (fork_count && !from_foreground.contains(nodes[forks[fork_count - 1] / 2].path_index))
          decided.toggle(nodes[forks[--fork_count] / 2].path_index);
        if (fork_count) {
          split = forks[fork_count - 1] / 2;
          side = forks[fork_count - 1] & 1;
          foreground_count--;
          from_foreground.toggle(nodes[split].path_index);
        } else {
          background_row += partition_count;
          split = root;
          side = -1;
        }
      }
    }
    accumulators.flush(*chunk);
  }
}
