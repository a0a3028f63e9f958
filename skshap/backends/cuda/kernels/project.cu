// out[row, positions[i]] = the sum of factors[j] * accumulators[sources[j], row] for offsets[i] <= j < offsets[i + 1].
// If `positions` is null, entry i goes to column i. PROJECT_ARGUMENTS in io_kernels.py gives the shapes.
// A warp covers 4 rows and 8 entries, so that reads and writes both use whole memory sectors.

KERNEL project_rows(const ProjectArguments arguments) {
  const i64 row = (i64)blockIdx.x * (THREADS_PER_BLOCK / 8) + threadIdx.x / 8;
  if (row >= arguments.row_count) return;
  for (i64 entry = blockIdx.y * 8 + threadIdx.x % 8; entry < arguments.entry_count; entry += gridDim.y * 8) {
    double total = 0;
    for (i64 term = arguments.offsets[entry]; term < arguments.offsets[entry + 1]; term++) {
      const ACCUMULATOR_TYPE sum = arguments.accumulators[arguments.sources[term] * arguments.row_stride + row];
      total += arguments.factors[term] * (sum * (1 / FIXED_POINT_ONE));
    }
    const i64 column = arguments.positions ? arguments.positions[entry] : entry;
    arguments.out[row * arguments.out_column_count + column] = (RESULT_TYPE)total;
  }
}
