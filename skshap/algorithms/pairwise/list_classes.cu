// Lists the classes of background rows at each leaf of a segment. cuda_classes.py gives the shapes.
// A thread handles one child of one split. A child that is no leaf of this algorithm gets no classes.

KERNEL list_classes(const ClassPlan plan, const ClassLists lists, const BackgroundMasks background) {
  const i64 child_index = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  int split = lists.first_split + child_index / 2;
  if (split >= lists.stop_split) return;
  int side = child_index % 2;
  const int unique_depth = plan.nodes[split].unique_depth;
  const double value = get_child_value(plan.nodes[split], side);
  lists.class_counts[child_index] = 0;
  if (get_child(plan.nodes[split], side) >= 0 || value == 0) return;
  if (unique_depth <= plan.skipped_depth || unique_depth > MAX_UNIQUE_DEPTH) return;

  struct alignas(16) { u32 words[MEMBER_WORDS]; } failing_rows[MAX_UNIQUE_DEPTH] = {};
  while (split >= 0) {
    const SplitNode& node = plan.nodes[split];
    const u32* first_rows = background.masks + split * background.split_stride + background.first_word;
    UNROLLED(word, MEMBER_WORDS)
      if (32 * word < background.row_count)
        failing_rows[node.path_index].words[word] |= side ? first_rows[word] : ~first_rows[word];
    side = node.stack_index & 1;
    split = node.parent;
  }

  u32 remaining[MEMBER_WORDS];
  UNROLLED(word, MEMBER_WORDS) {
    const int row_count = background.row_count - 32 * word;
    remaining[word] = row_count >= 32 ? ~0u : row_count > 0 ? (1u << row_count) - 1 : 0;
  }
  RowClass* classes = lists.classes + child_index * lists.max_class_count;
  int class_count = 0;
  UNROLLED(first_word, MEMBER_WORDS) {
    while (remaining[first_word]) {
      // The class of the first remaining row has the rows that fail the same players.
      const u32 row_bit = remaining[first_word] & -remaining[first_word];
      u32 members[MEMBER_WORDS];
      UNROLLED(word, MEMBER_WORDS) members[word] = word < first_word ? 0 : remaining[word];
      u32 failures = 0;
      for (int path_index = 0; path_index < unique_depth; path_index++) {
        const auto failing = failing_rows[path_index];
        const u32 fails = failing.words[first_word] & row_bit ? ~0u : 0;
        failures |= fails & 1u << path_index;
        UNROLLED(word, MEMBER_WORDS) members[word] &= ~(failing.words[word] ^ fails);
      }
      double weight = 0;
      UNROLLED(word, MEMBER_WORDS) {
        remaining[word] ^= members[word];
        for (u32 bits = members[word]; bits; bits &= bits - 1)
          weight += background.weights[32 * word + __ffs(bits) - 1];
      }
      classes[class_count++] = {value * weight, failures, (u32)__popc(failures)};
    }
  }
  lists.class_counts[child_index] = class_count;

  for (int word = 0; 32 * word < class_count; word++) {
    u32 failing_classes[MAX_UNIQUE_DEPTH] = {};
    for (int bit = 0; bit < 32 && 32 * word + bit < class_count; bit++) {
      const u32 failures = classes[32 * word + bit].failures;
      UNROLLED(path_index, MAX_UNIQUE_DEPTH) if (failures >> path_index & 1) failing_classes[path_index] |= 1u << bit;
    }
    u32* target = lists.satisfying_classes + (child_index * MEMBER_WORDS + word) * MAX_UNIQUE_DEPTH;
    UNROLLED(path_index, MAX_UNIQUE_DEPTH)
      if (path_index / PATH_GROUP * PATH_GROUP < unique_depth) target[path_index] = ~failing_classes[path_index];
  }
}
