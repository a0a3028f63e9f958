// accumulators[player, row] += class value * leaf_weights[a, b], for each leaf of a segment and each of its classes
// whose b failed players are disjoint from the row's a failed players. cuda_classes.py gives the shapes.
//
// A thread has one row. All threads visit the same splits in preorder, and diverge only over a leaf's classes. A row's
// values are summed in one register per path index, and move to an accumulator when another player takes that index.
// A chunk's items are splits, counted from the start of the segment.
//
// A row that fails few players is disjoint from most classes, and its whole warp would wait for it. So the leaves of
// shallow trees have an entry with the sums for each failure mask of up to two players.
//
// MAX_UNIQUE_DEPTH   A multiple of PATH_GROUP, up to 32. Deeper leaves are left to pairs.cu.
// ENTRY_COUNT        The number of entries of a leaf, which may be 0.
// IS_TABULATING      Selects the kernel that fills the entries.
// STACK_SIZE         A bound on the stack indices.

struct alignas(16) LeafWeights { double foreground, background; };
template <class T> struct alignas(16) PathGroup { T items[PATH_GROUP]; };

// Loops over path indices are unrolled, so that the sums stay in registers. They end at a multiple of PATH_GROUP.
#define FOR_EACH_PATH_GROUP(first, unique_depth)                                        \
  _Pragma("unroll") for (int first = 0; first < MAX_UNIQUE_DEPTH; first += PATH_GROUP) \
    if (first && first >= unique_depth) break; else

DEVICE void add_if(u32 condition, double term, double& sum) {
#ifdef __CUDA_ARCH__
  // Only a branch compiles to one predicated addition. Other forms add selections, and take a third longer.
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; @p bra SKIP; add.f64 %0, %0, %1; SKIP:}"
               : "+d"(sum) : "d"(term), "r"(condition));
#else
  if (condition) sum += term;
#endif
}

struct PathSums {
  double sums[MAX_UNIQUE_DEPTH] = {};

  // Adds `term` at each set bit of `path_indices`.
  DEVICE void add(u32 path_indices, int unique_depth, double term) {
    FOR_EACH_PATH_GROUP(first, unique_depth) {
      UNROLLED(i, PATH_GROUP) add_if(path_indices & 1u << (first + i), term, sums[first + i]);
    }
  }

  // Returns the sum of a path index, and resets it.
  DEVICE double take(int path_index) {
    double sum = 0;
    FOR_EACH_PATH_GROUP(first, path_index + 1) {
      if (path_index >= first + PATH_GROUP) continue;
      UNROLLED(i, PATH_GROUP) {
        sum = path_index == first + i ? sums[first + i] : sum;
        sums[first + i] = path_index == first + i ? 0 : sums[first + i];
      }
    }
    return sum;
  }
};

// A leaf of the segment that has classes.
struct Leaf {
  u32 child_index;
  int class_count;
  int unique_depth;
};

// Adds the terms of a leaf's classes for a row with the failure mask `failures`.
DEVICE void add_classes(const ClassPlan& plan, const ClassLists& lists, Leaf leaf, u32 failures, PathSums& path_sums) {
  const LeafWeights* leaf_weights = (const LeafWeights*)plan.leaf_weights;
  const u32 first_weight = __popc(failures) * (MAX_UNIQUE_DEPTH + 1);
  const u32* satisfying_classes = lists.satisfying_classes + leaf.child_index * (MEMBER_WORDS * MAX_UNIQUE_DEPTH);
  u32 first_class = leaf.child_index * (u32)lists.max_class_count;
  double background_sum = 0;
  for (int class_count = leaf.class_count; class_count > 0; class_count -= 32) {
    u32 remaining = class_count < 32 ? (1u << class_count) - 1 : ~0u;
    FOR_EACH_PATH_GROUP(first, leaf.unique_depth) {
      const PathGroup<u32> group = load_record((const PathGroup<u32>*)(satisfying_classes + first));
      UNROLLED(i, PATH_GROUP) if (failures & 1u << (first + i)) remaining &= group.items[i];
    }
    while (remaining) {
      const u32 index = 31 - __clz(remaining);
      remaining ^= 1u << index;
      const RowClass row_class = load_record(lists.classes + (first_class + index));
      const LeafWeights weights = load_record(leaf_weights + (first_weight + row_class.failure_count));
      background_sum += row_class.value * weights.background;
      path_sums.add(row_class.failures, leaf.unique_depth, row_class.value * weights.foreground);
    }
    satisfying_classes += MAX_UNIQUE_DEPTH;
    first_class += 32;
  }
  path_sums.add(failures, leaf.unique_depth, background_sum);
}

// Returns the entry of a failure mask with at most two bits. A leaf's entries are in increasing order of their masks.
DEVICE double* get_entry(const ClassLists& lists, Leaf leaf, u32 failures) {
  const u32 width = failures ? 32 - __clz(failures) : 0;
  const u32 index = width * (width - 1) / 2 + (__popc(failures) == 2 ? __ffs(failures) : 0) + (failures != 0);
  return lists.entries + (leaf.child_index * ENTRY_COUNT + index) * MAX_UNIQUE_DEPTH;
}

#if IS_TABULATING

// A thread fills one entry of one leaf.
KERNEL tabulate_classes(const ClassPlan plan, const ClassLists lists) {
  const u32 index = blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  const u32 child_index = index / ENTRY_COUNT;
  const int split = lists.first_split + child_index / 2;
  if (split >= lists.stop_split) return;
  const Leaf leaf = {child_index, lists.class_counts[child_index], plan.nodes[split].unique_depth};
  const u32 failures = plan.entry_failures[index % ENTRY_COUNT];
  if (!leaf.class_count || failures >> leaf.unique_depth) return;
  PathSums path_sums;
  add_classes(plan, lists, leaf, failures, path_sums);
  double* entry = get_entry(lists, leaf, failures);
  FOR_EACH_PATH_GROUP(first, leaf.unique_depth) {
    UNROLLED(i, PATH_GROUP) entry[first + i] = path_sums.sums[first + i];
  }
}

#else

DEVICE void add_leaf(const ClassPlan& plan, const ClassLists& lists, Leaf leaf, u32 failures, PathSums& path_sums) {
  if (!ENTRY_COUNT || __popc(failures) > 2) return add_classes(plan, lists, leaf, failures, path_sums);
  const double* entry = get_entry(lists, leaf, failures);
  FOR_EACH_PATH_GROUP(first, leaf.unique_depth) {
    const PathGroup<double> group = load_record((const PathGroup<double>*)(entry + first));
    UNROLLED(i, PATH_GROUP) path_sums.sums[first + i] += group.items[i];
  }
}

KERNEL accumulate_classes(const Tile tile, const ClassPlan plan, const ClassLists lists) {
  char* arena = tile.stack_arena;
  Stack<u32, STACK_SIZE> edge_failures(arena);
  Stack<u32, MAX_UNIQUE_DEPTH> path_accumulators(arena);
  FOR_EACH_ROW_AND_CHUNK(tile, row, chunk) {
    const int first_split = lists.first_split + chunk->first_item;
    int stop_split = lists.first_split + chunk->stop_item;
    if (stop_split > lists.stop_split) stop_split = lists.stop_split;
    if (row >= tile.row_count || first_split >= stop_split) continue;
    const Accumulators accumulators(tile, row, *chunk);
    PathSums path_sums;
    // The splits above the chunk's first one only set the failure masks and the players of the path.
    int split = first_split;
    while (plan.nodes[split].parent >= 0) split = plan.nodes[split].parent;
    edge_failures[0] = 0;
    while (split < stop_split) {
      const SplitNode node = load_record(plan.nodes + split);
      if (node.unique_depth <= MAX_UNIQUE_DEPTH && node.subtree_max_unique_depth > plan.skipped_depth) {
        const SplitCondition condition = load_record(tile.conditions + split);
        const int row_side = !route_row(condition, tile.features + row, tile.row_stride, tile.category_sets);
        if (condition.previous_edge_index == 0) {
          const double sum = path_sums.take(node.path_index);
          if (sum != 0) accumulators.add_to_global(path_accumulators[node.path_index], sum);
          path_accumulators[node.path_index] = condition.accumulator;
        }
        const u32 split_failures = edge_failures[node.stack_index];
        _Pragma("unroll 1") for (int side = 0; side < 2; side++) {
          const u32 failures = split_failures | (u32)(side != row_side) << node.path_index;
          if ((side ? node.second_child : node.first_child) >= 0) {
            edge_failures[(node.stack_index | 1) + 1 + side] = failures;
          } else if (split >= first_split) {
            const u32 child_index = 2 * (split - (int)lists.first_split) + side;
            const Leaf leaf = {child_index, __ldg(lists.class_counts + child_index), node.unique_depth};
            if (leaf.class_count) add_leaf(plan, lists, leaf, failures, path_sums);
          }
        }
      }
      const bool skips_first_child = split < first_split && 0 <= node.second_child && node.second_child <= first_split;
      split = skips_first_child ? node.second_child : split + 1;
    }
    UNROLLED(path_index, MAX_UNIQUE_DEPTH)
      if (path_sums.sums[path_index] != 0)
        accumulators.add_to_global(path_accumulators[path_index], path_sums.sums[path_index]);
  }
}

#endif
