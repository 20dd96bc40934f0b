// What the attention shaders share: which queries a workgroup has, and which keys they see.
//
// A job is a tile of (query, head) pairs with one row of the batch and one kv head. The generator
// defines the constants used here, the readers queries, keys and values, the writer result, and
// the `*_at` functions.

uint first_pair, kv_head, batch_row, first_query, row_queries, pairs;
int key_length;

// In a ragged batch, row r has the tiles from this one on, the last of which may be idle.
uint first_tile(uint row) { return uint(start_at(row)) * sharing_heads / tile + row; }

// Returns the index of the tile within its row.
uint find_ragged_row(uint index) {
  batch_row = 0;
  ROLLED for (uint end = row_count; end - batch_row > 1;) {
    const uint middle = (batch_row + end) / 2;
    if (first_tile(middle) <= index) batch_row = middle; else end = middle;
  }
  ROLLED for (uint row = index == 0 ? thread : row_count; row < row_count; row += threads) {
    in_range(start_at(row + 1) - start_at(row), query_count + 1);
  }
  const int64_t begin = start_at(batch_row), count = start_at(batch_row + 1) - begin;
  const bool is_valid = in_range(start_at(0), 1) && in_range(start_at(row_count) - query_count, 1) &&
                        in_range(begin, query_count + 1) && in_range(count, query_count - uint(begin) + 1);
  first_query = uint(begin);
  row_queries = is_valid ? uint(count) : 0;
  return index - first_tile(batch_row);
}

// False if the job is idle.
bool start_job(uint index) {
  uint own_tile;
  if (is_ragged) {
    kv_head = index % kv_heads;
    own_tile = find_ragged_row(index / kv_heads);
  } else {
    const uint tiles = (sharing_heads * query_count + tile - 1) / tile;
    own_tile = index % tiles;
    kv_head = index / tiles % kv_heads;
    batch_row = index / tiles / kv_heads;
    first_query = 0;
    row_queries = query_count;
  }
  first_pair = own_tile * tile;
  pairs = sharing_heads * row_queries;
  const int64_t given = length_at(batch_row);
  key_length = in_range(given, key_count + 1) ? int(given) : 0;
  return !is_ragged || first_pair < pairs;
}

// Entries past the last pair repeat it.
bool has_entry(uint i) { return first_pair + i < pairs; }
uint pair_of(uint i) { return min(first_pair + i, pairs - 1); }
uint query_of(uint i) { return pair_of(i) / sharing_heads; }
uint head_of(uint i) { return kv_head * sharing_heads + pair_of(i) % sharing_heads; }

Index query_row(uint i) { return queries_row(batch_row, head_of(i), first_query + query_of(i)); }

// exp(score - peak), where both may be -inf.
float weight_of(float score, float peak) { return score == -INFINITY ? 0 : op_exp(score - peak); }

void write_result(uint i, uint at, vec4 sums, float peak, float total) {
  if (total != 0) total += weight_of(sink_at(head_of(i)), peak);
  if (has_entry(i) && at < e) {
    result_write(result_row(batch_row, head_of(i), first_query + query_of(i)), at, total == 0 ? vec4(0) : sums / total);
  }
}

// Entry i sees the keys from lowest(i) up to highest(i). Both grow with i.
int highest(uint i) { return causal ? key_length - int(row_queries - query_of(i)) + 1 : key_length; }
int lowest(uint i) { return window > 0 ? max(highest(i) - int(window), 0) : 0; }

// Where a key and its value are, if they are to be read.
struct Place {
  bool present;
  uint slot, position;
};

Place place_of(int key, int end) {
  const int64_t given = key < end ? slot_at(batch_row, key / int(page_size)) : 0l;
  return Place(key < end && in_range(given, slot_count), uint(given), is_paged ? uint(key) % page_size : uint(key));
}

Index key_row(Place place) { return keys_row(place.slot, kv_head, place.position); }
Index value_row(Place place) { return values_row(place.slot, kv_head, place.position); }
float key_scale(Place place) {
  return has_scales && place.present ? key_scale_at(place.slot, kv_head, place.position, 0) : 1;
}
float value_scale(Place place) {
  return has_scales && place.present ? value_scale_at(place.slot, kv_head, place.position, 0) : 1;
}

float score_of(uint i, int key, int end, float product) {
  const bool visible = key >= lowest(i) && key < min(highest(i), end);
  return visible ? product * scale + bias_at(batch_row, head_of(i), query_of(i), key) : -INFINITY;
}

REDUCTION(sum_across, float, op_add)
REDUCTION(max_across, float, max)
