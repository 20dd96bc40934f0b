// What the attention shaders share: which queries a workgroup has, and which keys they see.
//
// A job is a tile of (query, head) pairs with one row of the batch and one kv head. The generator
// defines the constants used here, the readers queries, keys and values, the writer result, and
// bias_at(), length_at() and slot_at().

uint pairs = sharing_heads * query_count, tiles = (pairs + tile - 1) / tile;

uint first_pair, kv_head, batch_row;
int key_length;

void start_job(uint index) {
  first_pair = index % tiles * tile;
  kv_head = index / tiles % kv_heads;
  batch_row = index / tiles / kv_heads;
  const int64_t given = length_at(batch_row);
  key_length = in_range(given, key_count + 1) ? int(given) : 0;
}

// Entries past the last pair repeat it.
bool has_entry(uint i) { return first_pair + i < pairs; }
uint pair_of(uint i) { return min(first_pair + i, pairs - 1); }
uint query_of(uint i) { return pair_of(i) / sharing_heads; }
uint head_of(uint i) { return kv_head * sharing_heads + pair_of(i) % sharing_heads; }

Index query_row(uint i) { return queries_row(batch_row, head_of(i), query_of(i)); }

void write_result(uint i, uint at, vec4 sums, float total) {
  if (has_entry(i) && at < e) {
    result_write(result_row(batch_row, head_of(i), query_of(i)), at, total == 0 ? vec4(0) : sums / total);
  }
}

// Entry i sees the keys from lowest(i) up to highest(i). Both grow with i.
int highest(uint i) { return causal ? key_length - int(query_count - query_of(i)) + 1 : key_length; }
int lowest(uint i) { return window > 0 ? max(highest(i) - int(window), 0) : 0; }

// Whether a key is to be read, and from which slot.
bool find_slot(int key, int end, out uint slot) {
  const int64_t given = key < end ? slot_at(batch_row, key) : 0l;
  slot = uint(given);
  return key < end && in_range(given, slot_count);
}

float score_of(uint i, int key, int end, float product) {
  const bool visible = key >= lowest(i) && key < min(highest(i), end);
  return visible ? product * scale + bias_at(batch_row, head_of(i), query_of(i), key) : -INFINITY;
}

// exp(score - peak), where both may be -inf.
float weight_of(float score, float peak) { return score == -INFINITY ? 0 : op_exp(score - peak); }

REDUCTION(sum_across, float, op_add)
REDUCTION(max_across, float, max)
