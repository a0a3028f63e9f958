// The players' contributions along sampled permutations. kernels.py gives the formulas, and cuda.py the shapes.

// Returns the sum of the steps at `ranks` in `lane` and in the next lane, which has the reverse permutation.
DEVICE double sum_directions(const double* table, const int* ranks, i64 lane, i64 lane_count) {
  const double* forward = table + ranks[lane] * lane_count + lane;
  const double* backward = table + ranks[lane + 1] * lane_count + lane + 1;
  return (forward[lane_count] - forward[0]) + (backward[lane_count] - backward[0]);
}

// One thread sums the strata of one row, segment and player.
KERNEL sum_contributions(const Contributions arguments) {
  const i64 index = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  const i64 sum_count = arguments.row_count * arguments.segment_count * arguments.player_count;
  if (index >= sum_count) return;
  const i64 lane_count = arguments.lane_count;
  const i64 segment = index / arguments.player_count % arguments.segment_count;
  const i64 row = index / arguments.player_count / arguments.segment_count;
  const double* outputs = arguments.outputs + row * (arguments.player_count + 1) * lane_count;
  const double* rescaled = arguments.rescaled + row * (arguments.player_count + 1) * lane_count;
  const int* ranks = arguments.ranks + index % arguments.player_count * lane_count;
  double difference_sum = 0, variance = 0, value_sum = 0;
  for (i64 stratum = arguments.segment_offsets[segment]; stratum < arguments.segment_offsets[segment + 1]; stratum++) {
    const double first_value = sum_directions(outputs, ranks, 4 * stratum, lane_count);
    const double second_value = sum_directions(outputs, ranks, 4 * stratum + 2, lane_count);
    const double first = first_value - sum_directions(rescaled, ranks, 4 * stratum, lane_count);
    const double second = second_value - sum_directions(rescaled, ranks, 4 * stratum + 2, lane_count);
    difference_sum += first + second;
    variance += (first - second) * (first - second);
    value_sum += first_value + second_value;
  }
  arguments.out[index] = difference_sum / 2;
  arguments.out[sum_count + index] = variance / 4;
  arguments.out[2 * sum_count + index] = value_sum / 2;
}
