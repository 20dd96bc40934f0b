// Attention for a few queries, in f32 arithmetic. Follows attention_job.glsl.
//
// A workgroup takes a job and one of `splits` shares of its keys. Each team of threads, with eight
// features to a thread, streams through keys with a running softmax; then the teams merge what they
// have. With several splits the results go to the workspace, for merge_splits.glsl.

const uint teams = threads / team, value_quads = (e + 3) / 4;

shared vec4 team_sums[teams][2 * team];

vec4 query[tile][2], sums[tile][2];
float peak[tile], total[tile];

void take_keys(int first, int end) {
  const uint at = thread % team * 8;
  vec4 key[unroll][2], value[unroll][2];
  UNROLL for (uint u = 0; u < unroll; ++u) {
    const int j = first + int(u * teams + thread / team);
    const Place place = place_of(j, end);
    keys_read(key_row(place), at, place.present && at < d, key[u]);
    values_read(value_row(place), at, place.present && at < e, value[u]);
    UNROLL for (uint q = 0; has_scales && q < 2; ++q) {
      key[u][q] *= key_scale(place);
      value[u][q] *= value_scale(place);
    }
  }
  UNROLL for (uint i = 0; i < tile; ++i) {
    float scores[unroll], new_peak = peak[i];
    UNROLL for (uint u = 0; u < unroll; ++u) {
      const float share = add_dot(dot(query[i][0], key[u][0]), query[i][1], key[u][1]);
      scores[u] = score_of(i, first + int(u * teams + thread / team), end, sum_across(share, team));
      new_peak = max(new_peak, scores[u]);
    }
    const float decay = weight_of(peak[i], new_peak);
    peak[i] = new_peak;
    total[i] *= decay;
    UNROLL for (uint q = 0; q < 2; ++q) sums[i][q] *= decay;
    UNROLL for (uint u = 0; u < unroll; ++u) {
      const float weight = weight_of(scores[u], new_peak);
      total[i] += weight;
      UNROLL for (uint q = 0; q < 2; ++q) sums[i][q] += weight * value[u][q];
    }
  }
}

// Merges the sums of entry `i`, which have been moved to the front.
void merge_teams(uint i) {
  const float merged_peak = max_across(peak[0], threads), weight = weight_of(peak[0], merged_peak);
  const float merged_total = sum_across(thread % team == 0 ? total[0] * weight : 0, threads);
  barrier();
  UNROLL for (uint q = 0; q < 2; ++q) team_sums[thread / team][thread % team * 2 + q] = sums[0][q] * weight;
  barrier();
  ROLLED for (uint quad = thread; quad < value_quads; quad += threads) {
    vec4 merged = vec4(0);
    HOT_LOOP for (uint other = 0; other < teams; ++other) merged += team_sums[other][quad];
#if SPLITS > 1
    const uint record = (group * tile + i) * (value_quads + 1);
    store4_f32(workspace((record + quad) * 16), merged);
    if (quad == 0) store4_f32(workspace((record + value_quads) * 16), vec4(merged_peak, merged_total, 0, 0));
#else
    write_result(i, quad * 4, merged, merged_peak, merged_total);
#endif
  }
}

void run() {
  if (!start_job(group / SPLITS)) return;
  const int share = (max(highest(tile - 1) - lowest(0), 0) + SPLITS - 1) / SPLITS;
  const int begin = lowest(0) + int(group % SPLITS) * share, end = min(begin + share, highest(tile - 1));
  UNROLL for (uint i = 0; i < tile; ++i) {
    queries_read(query_row(i), thread % team * 8, thread % team * 8 < d, query[i]);
    sums[i][0] = sums[i][1] = vec4(0);
    peak[i] = -INFINITY;
    total[i] = 0;
  }
  ROLLED for (int first = begin; first < end; first += int(unroll * teams)) take_keys(first, end);
  ROLLED for (uint entry = 0; entry < tile; ++entry) {
    merge_teams(entry);
    UNROLL for (uint i = 1; i < tile; ++i) {
      sums[i - 1] = sums[i];
      peak[i - 1] = peak[i];
      total[i - 1] = total[i];
    }
  }
}
