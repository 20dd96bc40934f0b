// Attention for many queries on cooperative matrices. Follows matrices.glsl and attention_job.glsl.
//
// A subgroup has matrix_m entries of the job, and takes `keys_at_once` keys at a time. A matrix
// hides which thread has which element, so the scores pass through the subgroup's own scratch in
// shared memory, where `sharers` threads take each row. The generator also defines pack_element and
// has_bias.

const uint d_steps = (d + matrix_k - 1) / matrix_k, e_steps = (e + matrix_n - 1) / matrix_n;
// Sizes in shared memory count uvec4s. The padding keeps neighbouring rows in different banks.
const uint key_words = d_steps * matrix_k / 8, value_words = e_steps * matrix_n / 8;
const uint key_stride = key_words | 1, value_stride = value_words | 1, stride = keys_at_once / 4 + 1;
const uint key_chunks = (keys_at_once * key_words + threads - 1) / threads;
const uint value_chunks = (keys_at_once * value_words + threads - 1) / threads;
const uint sharers = subgroup / matrix_m, own_keys = keys_at_once / sharers;

// Scores may pass the peak that the sums are relative to by this much, which f16 has room for.
// Rescaling the sums is then rare.
const float slack = 5;

shared uvec4 key_tile[keys_at_once * key_stride], value_tile[keys_at_once * value_stride];
shared uvec4 scratch[subgroups * matrix_m * stride];

uint own_entry = gl_SubgroupID * matrix_m + gl_SubgroupInvocationID % matrix_m;
uint sharer = gl_SubgroupInvocationID / matrix_m;
uint own_scratch = gl_SubgroupID * matrix_m * stride, own_row = own_entry * stride;

uvec4 next_keys[key_chunks][1], next_values[value_chunks][1];
Left queries[d_steps];
Sums sums[e_steps];
float peak = -INFINITY, total = 0;

void load_queries() {
  UNROLL for (uint s = 0; s < d_steps; ++s) {
    for (uint word = sharer; word < matrix_k / 8; word += sharers) {
      const uint at = s * matrix_k + word * 8;
      uvec4 words[1];
      queries_packed(query_row(own_entry), at, at < d, words);
      scratch[own_row + word] = words[0];
    }
    sync_subgroup();
    coopMatLoad(queries[s], scratch, own_scratch, stride, BY_ROWS);
    sync_subgroup();
  }
}

uvec4 scaled(vec4 codes[2], float factor) {
  return uvec4(pack_element(codes[0] * factor), pack_element(codes[1] * factor));
}

void fetch(int first, int end) {
  end = min(end, first + int(keys_at_once));
  UNROLL for (uint i = 0; i < key_chunks; ++i) {
    const uint chunk = i * threads + thread, at = chunk % key_words * 8;
    const int key = first + int(chunk / key_words);
    const Place place = place_of(key, end);
    if (has_scales) {
      vec4 codes[2];
      keys_read(key_row(place), at, place.present && at < d, codes);
      next_keys[i][0] = scaled(codes, key_scale(place));
    } else {
      keys_packed(key_row(place), at, place.present && at < d, next_keys[i]);
    }
  }
  UNROLL for (uint i = 0; i < value_chunks; ++i) {
    const uint chunk = i * threads + thread, at = chunk % value_words * 8;
    const int key = first + int(chunk / value_words);
    const Place place = place_of(key, end);
    if (has_scales) {
      vec4 codes[2];
      values_read(value_row(place), at, place.present && at < e, codes);
      next_values[i][0] = scaled(codes, value_scale(place));
    } else {
      values_packed(value_row(place), at, place.present && at < e, next_values[i]);
    }
  }
}

void stage() {
  UNROLL for (uint i = 0; i < key_chunks; ++i) {
    const uint chunk = i * threads + thread, key = chunk / key_words;
    if (key < keys_at_once) key_tile[key * key_stride + chunk % key_words] = next_keys[i][0];
  }
  UNROLL for (uint i = 0; i < value_chunks; ++i) {
    const uint chunk = i * threads + thread, key = chunk / value_words;
    if (key < keys_at_once) value_tile[key * value_stride + chunk % value_words] = next_values[i][0];
  }
}

void multiply_keys() {
  UNROLL for (uint key = 0; key < keys_at_once; key += matrix_n) {
    Sums products = Sums(0);
    UNROLL for (uint s = 0; s < d_steps; ++s) {
      Right keys;
      coopMatLoad(keys, key_tile, key * key_stride + s * matrix_k / 8, key_stride, BY_COLUMNS);
      products = coopMatMulAdd(queries[s], keys, products);
    }
    coopMatStore(products, scratch, own_scratch + key / 4, stride, BY_ROWS);
  }
}

// Multiplies each row of the sums by its own factor.
void rescale(float factor) {
  for (uint quad = sharer; quad < matrix_n / 4; quad += sharers) {
    scratch[own_row + quad] = uvec4(floatBitsToUint(factor));
  }
  sync_subgroup();
  Sums factors;
  coopMatLoad(factors, scratch, own_scratch, stride, BY_ROWS);
  UNROLL for (uint s = 0; s < e_steps; ++s) sums[s] = sums[s] * factors;
  sync_subgroup();
}

// One step of the running softmax, which replaces the products by weights.
void weigh(int first, int end) {
  const bool sees_all = !has_bias && first >= lowest(tile - 1) && first + int(keys_at_once) <= highest(0);
  vec4 scores[own_keys / 4];
  UNROLL for (uint q = 0; q < own_keys / 4; ++q) {
    scores[q] = uintBitsToFloat(scratch[own_row + sharer * own_keys / 4 + q]);
  }
  sync_subgroup();
  if (sees_all) {
    UNROLL for (uint q = 0; q < own_keys / 4; ++q) scores[q] *= scale;
  } else {
    UNROLL for (uint j = 0; j < own_keys; ++j) {
      scores[j / 4][j % 4] = score_of(own_entry, first + int(sharer * own_keys + j), end, scores[j / 4][j % 4]);
    }
  }
  vec4 highs = scores[0];
  UNROLL for (uint q = 1; q < own_keys / 4; ++q) highs = max(highs, scores[q]);
  float best = max(max(highs.x, highs.y), max(highs.z, highs.w));
  if (subgroupAny(best > peak + slack)) {
    for (uint apart = matrix_m; apart < subgroup; apart *= 2) best = max(best, subgroupShuffleXor(best, apart));
    const float decay = weight_of(peak, max(peak, best));
    peak = max(peak, best);
    total *= decay;
    rescale(decay);
  }
  // The peak is subtracted before scaling: under a mask such as -1e30, the two would not cancel.
  const float log2_e = 1.44269504, shift = peak == -INFINITY ? 0 : peak;
  vec4 totals = vec4(0);
  UNROLL for (uint word = 0; word < own_keys / 8; ++word) {
    const vec4 low = exp2((scores[2 * word] - shift) * log2_e);
    const vec4 high = exp2((scores[2 * word + 1] - shift) * log2_e);
    totals += low + high;
    scratch[own_row + sharer * own_keys / 8 + word] = uvec4(pack_element(low), pack_element(high));
  }
  total += dot(totals, vec4(1));
}

void add_values() {
  UNROLL for (uint key = 0; key < keys_at_once; key += matrix_k) {
    Left weights;
    coopMatLoad(weights, scratch, own_scratch + key / 8, stride, BY_ROWS);
    UNROLL for (uint s = 0; s < e_steps; ++s) {
      Right values;
      coopMatLoad(values, value_tile, key * value_stride + s * matrix_n / 8, value_stride, BY_ROWS);
      sums[s] = coopMatMulAdd(weights, values, sums[s]);
    }
  }
}

void write_results() {
  for (uint apart = matrix_m; apart < subgroup; apart *= 2) total += subgroupShuffleXor(total, apart);
  UNROLL for (uint s = 0; s < e_steps; ++s) {
    sync_subgroup();
    coopMatStore(sums[s], scratch, own_scratch, stride, BY_ROWS);
    sync_subgroup();
    ROLLED for (uint quad = sharer; quad < matrix_n / 4; quad += sharers) {
      write_result(own_entry, s * matrix_n + quad * 4, uintBitsToFloat(scratch[own_row + quad]), peak, total);
    }
  }
}

void run() {
  if (!start_job(group)) return;
  const int end = highest(tile - 1);
  fetch(lowest(0), end);
  load_queries();
  UNROLL for (uint s = 0; s < e_steps; ++s) sums[s] = Sums(0);
  ROLLED for (int first = lowest(0); first < end; first += int(keys_at_once)) {
    barrier();
    stage();
    barrier();
    fetch(first + int(keys_at_once), end);
    multiply_keys();
    sync_subgroup();
    weigh(first, end);
    sync_subgroup();
    add_values();
  }
  write_results();
}
