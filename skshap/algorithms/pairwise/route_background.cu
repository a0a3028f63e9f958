// masks[split, word] = one bit for each of 32 background rows, set if the row goes to the split's first child.
// cuda_classes.py gives the shapes. A thread writes one word.

KERNEL route_background(const BackgroundRouting routing) {
  const u64 index = (u64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  if (index >= routing.split_count * MEMBER_WORDS) return;
  const SplitCondition condition = routing.conditions[index / MEMBER_WORDS];
  const int first_row = index % MEMBER_WORDS * 32;
  const int* features = routing.features + first_row;
  u32 mask = 0;
  for (int bit = 0; bit < 32 && first_row + bit < routing.row_count; bit++)
    mask |= (u32)route_row(condition, features + bit, routing.row_stride, routing.category_sets) << bit;
  routing.masks[index] = mask;
}
