// The transforms of the pairs' tables. kernels.py gives the formulas, and cuda.py the shapes.

// Returns `index` with a zero inserted at the position of `bit`.
DEVICE int insert_zero(int index, int bit) { return index + (index & -bit); }

// Replaces entry `index` of a pair's table for one margin, whose sum in fixed point is `total`, by its float64 margin.
DEVICE void write_margin(const PairBatch& batch, i64 pair, int margin, i64 index, u64 total) {
  const double base = batch.bases[margin * batch.pair_count + pair];
  const double value = (i64)total / FIXED_POINT_ONE * batch.scale[margin] + base;
  ((double*)batch.tables)[margin * batch.entry_count + batch.table_offsets[pair] + index] = value;
}

// table[j] = the margin from the steps up to j. A thread takes one pair.
KERNEL sum_prefixes(const PairBatch batch) {
  const i64 pair = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  if (pair >= batch.pair_count) return;
  for (int margin = 0; margin < batch.margin_count; margin++) {
    const u64* steps = batch.tables + margin * batch.entry_count + batch.table_offsets[pair];
    u64 total = 0;
    for (i64 index = 0; index <= batch.player_count * batch.lane_count; index += batch.lane_count)
      write_margin(batch, pair, margin, index, total += steps[index]);
  }
}

// table[s] = the margin from the coefficients of all subsets of s. A block takes one table.
KERNEL sum_subsets(const PairBatch batch) {
  const int size = batch.table_offsets[blockIdx.x + 1] - batch.table_offsets[blockIdx.x];
  for (int margin = blockIdx.y; margin < batch.margin_count; margin += gridDim.y) {
    u64* table = batch.tables + margin * batch.entry_count + batch.table_offsets[blockIdx.x];
    for (int bit = 1; bit < size; bit *= 2) {
      for (int index = threadIdx.x; index < size / 2; index += THREADS_PER_BLOCK)
        table[insert_zero(index, bit) + bit] += table[insert_zero(index, bit)];
      __syncthreads();
    }
    for (int index = threadIdx.x; index < size; index += THREADS_PER_BLOCK)
      write_margin(batch, blockIdx.x, margin, index, table[index]);
  }
}

// THREADS_PER_DERIVATIVE consecutive threads share one entry of `out`, and add their parts in a fixed order.
KERNEL sum_derivatives(const Derivatives arguments) {
  __shared__ double parts[THREADS_PER_BLOCK];
  const i64 entry = ((i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x) / THREADS_PER_DERIVATIVE;
  const int part = threadIdx.x % THREADS_PER_DERIVATIVE;
  const int table_index = entry / (arguments.height * arguments.width);
  const int position = entry - table_index * arguments.height * arguments.width;
  const int pair = table_index / (int)arguments.output_count;
  const int first = position / (int)arguments.width;
  const int second = arguments.width > 1 ? position % (int)arguments.width : first;
  const int size = pair < arguments.pair_count ? arguments.offsets[pair + 1] - arguments.offsets[pair] : 0;
  const int low_bit = 1 << (first < second ? first : second);
  const int high_bit = 1 << (first < second ? second : first);
  const bool is_interaction = first != second;
  double total = 0;
  if (high_bit < size) {
    const double* table = arguments.outputs + arguments.offsets[pair] +
                          table_index % (int)arguments.output_count * arguments.offsets[arguments.pair_count];
    const int weight_row = is_interaction * (MAX_SUBSET_PLAYERS + 1) + __popc(size - 1);
    const double* weights = arguments.weights + weight_row * (MAX_SUBSET_PLAYERS + 1) * VECTOR_SIZE;
    for (int index = part; index < size >> (1 + is_interaction); index += THREADS_PER_DERIVATIVE) {
      const int subset = is_interaction ? insert_zero(insert_zero(index, low_bit), high_bit) : insert_zero(index, low_bit);
      double derivative = table[subset + low_bit] - table[subset];
      if (is_interaction) derivative = table[subset + high_bit + low_bit] - table[subset + high_bit] - derivative;
      total += derivative * weights[__popc(subset) * VECTOR_SIZE];
    }
  }
  parts[threadIdx.x] = total;
  __syncthreads();
  if (part || high_bit >= size) return;
  for (int other = 1; other < THREADS_PER_DERIVATIVE; other++) total += parts[threadIdx.x + other];
  arguments.out[entry] = total;
}
