// Merges what the splits of streaming_attention.glsl left in the workspace: for each entry of a job,
// a record of its sums, then its peak and total. Follows attention_job.glsl.

const uint value_quads = (e + 3) / 4;

vec4 recorded(uint split, uint i, uint quad) {
  return load4_f32(workspace((((group * SPLITS + split) * tile + i) * (value_quads + 1) + quad) * 16));
}

void run() {
  if (!start_job(group)) return;
  ROLLED for (uint index = thread; index < tile * value_quads; index += threads) {
    const uint i = index / value_quads, quad = index % value_quads;
    float peak = -INFINITY, total = 0;
    vec4 sums = vec4(0);
    HOT_LOOP for (uint split = 0; split < SPLITS; ++split) {
      const vec2 other = recorded(split, i, value_quads).xy;
      const float new_peak = max(peak, other.x);
      const float decay = weight_of(peak, new_peak), weight = weight_of(other.x, new_peak);
      peak = new_peak;
      total = total * decay + other.y * weight;
      sums = sums * decay + recorded(split, i, quad) * weight;
    }
    write_result(i, quad * 4, sums, peak, total);
  }
}
