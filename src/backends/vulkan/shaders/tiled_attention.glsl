// The portable attention for many queries, in f32 arithmetic. Follows attention_job.glsl.
//
// A team of eight threads has four entries of the job. Keys come 32 at a time, and features pass
// through shared memory in slabs of 32, so any number of them fits. A workgroup makes `slabs` slabs
// of the result; where that is not all, others work out the same scores again.

const uint team = 8, keys_at_once = 32, stride = team + 1;
const uint shares = (e + 32 * slabs - 1) / (32 * slabs);

shared vec4 query_slab[tile * stride], weights[tile * stride], key_slab[keys_at_once * stride];

uint member = thread % team, first_entry = thread / team * 4;
vec4 sums[4][slabs], peaks = vec4(-INFINITY), totals = vec4(0);

// Keys are dealt out, so that the members of a team read neighbouring rows.
void stage_products(int first, int end, uint at) {
  vec4 values[1];
  HOT_LOOP for (uint row = thread / team; row < tile; row += threads / team) {
    queries_read(query_row(row), at, at < d, values);
    query_slab[row * stride + member] = values[0];
  }
  HOT_LOOP for (uint row = thread / team; row < keys_at_once; row += threads / team) {
    const int key = first + int(row % team * 4 + row / team);
    const Place place = place_of(key, end);
    keys_read(key_row(place), at, place.present && at < d, values);
    key_slab[row * stride + member] = values[0] * key_scale(place);
  }
}

// Column i holds the products of entry i with this thread's four keys.
mat4 products_of(int first, int end) {
  mat4 products = mat4(0);
  ROLLED for (uint feature = 0; feature < d; feature += 32) {
    barrier();
    stage_products(first, end, feature + member * 4);
    barrier();
    HOT_LOOP for (uint q = 0; q < min(team, (d + 3) / 4); ++q) {
      mat4 keys;
      UNROLL for (uint j = 0; j < 4; ++j) keys[j] = key_slab[(j * team + member) * stride + q];
      UNROLL for (uint i = 0; i < 4; ++i) {
        products[i] = add_product(products[i], transpose(keys), query_slab[(first_entry + i) * stride + q]);
      }
    }
  }
  return products;
}

// One step of the running softmax. Each trip moves the next entry to the front.
void weigh(mat4 products, int first, int end) {
  vec4 decays = vec4(0);
  HOT_LOOP for (uint i = first_entry, trip = 0; trip < 4; ++i, ++trip) {
    vec4 scores, own;
    UNROLL for (uint j = 0; j < 4; ++j) scores[j] = score_of(i, first + int(member * 4 + j), end, products[0][j]);
    const float best = max(max(scores.x, scores.y), max(scores.z, scores.w));
    const float peak = max(peaks.x, max_across(best, team)), decay = weight_of(peaks.x, peak);
    UNROLL for (uint j = 0; j < 4; ++j) own[j] = weight_of(scores[j], peak);
    weights[i * stride + member] = own;
    products = mat4(products[1], products[2], products[3], products[0]);
    peaks = vec4(peaks.yzw, peak);
    decays = vec4(decays.yzw, decay);
    totals = vec4(totals.yzw, totals.x * decay + dot(own, vec4(1)));
  }
  UNROLL for (uint i = 0; i < 4 * slabs; ++i) sums[i % 4][i / 4] *= decays[i % 4];
}

void add_values(int first, int end, uint slab, uint at) {
  barrier();
  HOT_LOOP for (uint row = thread / team; row < keys_at_once; row += threads / team) {
    vec4 values[1];
    const Place place = place_of(first + int(row), end);
    values_read(value_row(place), at, place.present && at < e, values);
    key_slab[row * stride + member] = values[0] * value_scale(place);
  }
  barrier();
  HOT_LOOP for (uint q = 0; q < keys_at_once / 4; ++q) {
    mat4 values;
    UNROLL for (uint j = 0; j < 4; ++j) values[j] = key_slab[(q * 4 + j) * stride + member];
    UNROLL for (uint i = 0; i < 4; ++i) {
      sums[i][slab] = add_product(sums[i][slab], values, weights[(first_entry + i) * stride + q]);
    }
  }
}

void run() {
  if (!start_job(group / shares)) return;
  const uint first_feature = group % shares * slabs * 32 + member * 4;
  const int end = highest(tile - 1);
  UNROLL for (uint i = 0; i < 4 * slabs; ++i) sums[i % 4][i / 4] = vec4(0);
  ROLLED for (int first = lowest(0); first < end; first += int(keys_at_once)) {
    weigh(products_of(first, end), first, end);
    UNROLL for (uint slab = 0; slab < slabs; ++slab) add_values(first, end, slab, first_feature + slab * 32);
  }
  ROLLED for (uint entry = 0; entry < 4; ++entry) {
    const float total = sum_across(totals.x, team);
    UNROLL for (uint slab = 0; slab < slabs; ++slab) {
      write_result(first_entry + entry, first_feature + slab * 32, sums[0][slab], peaks.x, total);
    }
    peaks = peaks.yzwx;
    totals = totals.yzwx;
    UNROLL for (uint i = 1; i < 4; ++i) sums[i - 1] = sums[i];
  }
}
