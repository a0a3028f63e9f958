// The terms of the margins of coalitions. kernels.py gives the formulas, and cuda.py the shapes.
// A thread has one pair, and every gridDim.y-th tree. The terms are added in fixed point, so their order has no effect.
// Sums may wrap around, since the margins that they finally give are in range.

struct Pair {
  const Trees& trees;
  const PairBatch& batch;
  const int *row_codes, *lane_codes, *keys;
  u64* table;

  DEVICE Pair(const Trees& trees, const PairBatch& batch, i64 index) : trees(trees), batch(batch) {
    const i64 row = (batch.first_pair + index) / batch.lane_count;
    const i64 lane = (batch.first_pair + index) % batch.lane_count;
    row_codes = batch.codes + row;
    lane_codes = batch.lane_codes + lane;
    keys = batch.keys + (batch.key_row_count > 1 ? row * batch.lane_count : 0) + lane;
    table = batch.tables + batch.table_offsets[index];
  }
  DEVICE int get_foreground_side(const SplitCondition& condition) const {
    return !route_row(condition, row_codes, batch.row_count, trees.category_sets);
  }
  DEVICE int get_background_side(const SplitCondition& condition) const {
    return !route_row(condition, lane_codes, batch.lane_count, trees.category_sets);
  }
  DEVICE int get_key(const SplitCondition& condition) const {
    return keys[trees.used_index_by_accumulator[condition.accumulator] * batch.key_row_count * batch.lane_count];
  }
};

DEVICE u64 get_leaf_value(const Trees& trees, int split, int side) {
  return llrint(get_child_value(trees.nodes[split], side) * FIXED_POINT_ONE);
}

// Adds the change of the margin at each step. A thread finds the leaf of one prefix, and the next prefix at which a
// decision on that path changes.
KERNEL add_prefix_steps(const Trees trees, const PairBatch batch) {
  const i64 index = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  if (index >= batch.pair_count) return;
  const Pair pair(trees, batch, index);
  const int step_count = batch.player_count + 1;
  for (int tree = blockIdx.y; tree < trees.tree_count; tree += gridDim.y) {
    const int root = trees.tree_offsets[tree];
    const int output = trees.nodes[root].output;
    u64* steps = pair.table + output * batch.entry_count;
    u64 previous_value = 0;
    for (int step = 0; step < step_count;) {
      int next_step = step_count;
      int split, side;
      for (int child = root; child >= 0; child = get_child(trees.nodes[split], side)) {
        split = child;
        const SplitCondition condition = load_record(trees.conditions + split);
        const int rank = pair.get_key(condition);
        const int foreground_side = pair.get_foreground_side(condition);
        side = rank < step ? foreground_side : pair.get_background_side(condition);
        if (side != foreground_side && rank < next_step) next_step = rank + 1;
      }
      const u64 value = get_leaf_value(trees, split, side);
      atomicAdd(steps + step * batch.lane_count, value - previous_value);
      previous_value = value;
      step = next_step;
    }
  }
}

// Adds each leaf to the Moebius coefficients of the subsets. Where the two rows take different children on an undecided
// player, the traversal forks: that player is first required, and then excluded.
KERNEL add_subset_coefficients(const Trees trees, const PairBatch batch) {
  const i64 index = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  if (index >= batch.pair_count) return;
  const Pair pair(trees, batch, index);
  struct Branch { int split, side, required, excluded; } forks[MAX_SUBSET_PLAYERS];
  for (int tree = blockIdx.y; tree < trees.tree_count; tree += gridDim.y) {
    const int root = trees.tree_offsets[tree];
    const int output = trees.nodes[root].output;
    Branch branch = {root, 0, 0, 0};
    int child = root;
    for (int fork_count = 0;;) {
      for (; child >= 0; child = get_child(trees.nodes[branch.split], branch.side)) {
        branch.split = child;
        const SplitCondition condition = load_record(trees.conditions + child);
        const int bit = pair.get_key(condition);
        const int background_side = pair.get_background_side(condition);
        branch.side = branch.excluded & bit ? background_side : pair.get_foreground_side(condition);
        if (branch.side != background_side && !(branch.required & bit)) {
          forks[fork_count++] = {child, background_side, branch.required, branch.excluded | bit};
          branch.required |= bit;
        }
      }
      const u64 value = get_leaf_value(trees, branch.split, branch.side);
      u64* coefficients = pair.table + output * batch.entry_count + branch.required;
      // The product of (1 - x) over the excluded players has one term for each of their subsets.
      for (int subset = branch.excluded;; subset = (subset - 1) & branch.excluded) {
        atomicAdd(coefficients + subset, __popc(subset) & 1 ? -value : value);
        if (!subset) break;
      }
      if (!fork_count) break;
      branch = forks[--fork_count];
      child = get_child(trees.nodes[branch.split], branch.side);
    }
  }
}
