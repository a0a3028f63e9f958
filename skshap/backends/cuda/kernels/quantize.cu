// features[column, row] = quantize(matrix[row, the column's source]), as skshap.compiler.quantization defines it,
// and accumulators[:, row] = 0. QUANTIZE_ARGUMENTS in io_kernels.py gives the shapes.

DEVICE int rank_value(float value, const QuantizeArguments&, i64) {
  const int bits = __float_as_int(value);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

DEVICE int rank_value(double value, const QuantizeArguments& arguments, i64 column) {
  const i64 offset = arguments.threshold_offsets[column];
  int rank = 0;
  for (int remaining = arguments.threshold_offsets[column + 1] - offset; remaining; remaining >>= 1)
    if (arguments.thresholds[offset + rank + (remaining >> 1)] < value) rank += (remaining + 1) >> 1;
  return rank;
}

KERNEL quantize_rows(const QuantizeArguments arguments) {
  const i64 row = (i64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  for (i64 index = blockIdx.y; index < arguments.accumulator_count; index += gridDim.y)
    arguments.accumulators[index * arguments.row_stride + row] = 0;
  for (i64 column = blockIdx.y; column < arguments.column_count; column += gridDim.y) {
    const int source = __ldg(arguments.column_sources + column);
    const int mode = source % MODE_COUNT;
    const i64 input_index = row * arguments.matrix_column_count + source / MODE_COUNT;
    const COMPARED_TYPE value = row < arguments.row_count ? (COMPARED_TYPE)__ldg(arguments.matrix + input_index) : 0;
    const bool is_missing = value != value || (mode & ZERO_MISSING && fabs((double)value) <= ZERO_THRESHOLD);
    int code;
    if (mode & CATEGORY_CODES) {
      if (is_missing) code = mode & MISSING_LEFT ? MISSING_LEFT_CODE : INVALID_CODE;
      else code = arguments.lowest_code <= value && value < CODE_LIMIT ? (int)value : INVALID_CODE;
    } else {
      if (is_missing) code = mode & MISSING_LEFT ? -MISSING_SENTINEL : MISSING_SENTINEL;
      else code = rank_value(value, arguments, column);
    }
    arguments.features[column * arguments.row_stride + row] = code;
  }
}
