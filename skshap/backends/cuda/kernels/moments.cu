// One thread computes the moments of one entry over one segment of rows, as `_reduce_segments` in backends/moments.py
// does. MOMENT_ARGUMENTS in io_kernels.py gives the shapes.

KERNEL reduce_segments(const MomentArguments arguments) {
  const i64 entry_count = arguments.entry_count;
  const i64 thread = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  const i64 segment = thread / entry_count;
  const i64 entry = thread % entry_count;
  if (segment >= arguments.segment_count) return;
  const i64 start = arguments.offsets[segment];
  const i64 stop = arguments.offsets[segment + 1];
  const double first_value = arguments.values[arguments.row_order[start] * entry_count + entry];
  double absolute_sum = 0, difference_sum = 0, square_sum = 0;
  for (i64 position = start; position < stop; position++) {
    const double value = arguments.values[arguments.row_order[position] * entry_count + entry];
    const double difference = value - first_value;
    absolute_sum += fabs(value);
    difference_sum += difference;
    square_sum += difference * difference;
  }
  const double mean_difference = difference_sum / (stop - start);
  double* moments = arguments.moments + segment * MOMENT_COUNT * entry_count + entry;
  moments[ABSOLUTE_SUM * entry_count] = absolute_sum;
  moments[MEAN * entry_count] = first_value + mean_difference;
  moments[SQUARED_DEVIATIONS * entry_count] = square_sum - mean_difference * difference_sum;
}
