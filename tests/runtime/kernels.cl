/* The OpenCL module that the runtime's tests load. Each group stands for 20 work-items. */
#define BLOCK 20
#if defined(ONNXC_MAX_GROUP) && ONNXC_MAX_GROUP < BLOCK
#define GROUP ONNXC_MAX_GROUP
#else
#define GROUP BLOCK
#endif

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define RANGE(name) global uchar *name, uint name##_offset
#define AT(type, name) ((global type*)(name + name##_offset))
#define FOR_EACH(i) \
  for (uint i = get_group_id(0) * BLOCK + get_local_id(0); i < (get_group_id(0) + 1) * BLOCK; i += GROUP)

KERNEL multiply(RANGE(a), RANGE(b), RANGE(product)) {
  FOR_EACH(i) AT(float, product)[i] = AT(float, a)[i] * AT(float, b)[i];
}

KERNEL add_integer(RANGE(a), long addend, RANGE(sum)) {
  FOR_EACH(i) AT(float, sum)[i] = AT(float, a)[i] + (float)addend;
}

/* The same as `add_integer`, in groups of one work-item. */
kernel __attribute__((reqd_work_group_size(1, 1, 1))) void add_alone(RANGE(a), long addend, RANGE(sum)) {
  for (uint i = get_group_id(0) * BLOCK; i < (get_group_id(0) + 1) * BLOCK; ++i)
    AT(float, sum)[i] = AT(float, a)[i] + (float)addend;
}

/* Writes the size of its group, a range's offset and an integer. */
KERNEL report(RANGE(words), RANGE(range), long integer) {
  if (get_global_id(0) != 0) return;
  AT(long, words)[0] = get_local_size(0);
  AT(long, words)[1] = range_offset;
  AT(long, words)[2] = integer;
}

/* sum = a + an integer, for the first `count` elements. */
KERNEL add_to_first(RANGE(a), RANGE(sum), long addend, long count) {
  FOR_EACH(i) if (i < count) AT(float, sum)[i] = AT(float, a)[i] + (float)addend;
}
