// The formats of ir/codebook_formats.h. The generator defines codebook(), and where each one starts.

// Sixteen values are two octets, so each uvec2 here has one field of both.
uvec2 two_fields(uint word, uint shift, const uint stride, const uint bits) {
  return uvec2(word) >> shift + uvec2(0, stride) & (1u << bits) - 1;
}

uvec2 two_bytes_at(Address a) { return two_fields(short_at(a), 0, 8, 8); }
uint loose_word_at(Address a) { return short_at(a) | short_at(a + 2) << 16; }
uvec2 entries(uvec2 places) { return uvec2(codebook(places.x), codebook(places.y)); }

mat4 from_octets(uvec2 octets, const uvec4 levels, float unit, uint step) {
  const uvec4 codes = octets.xxyy >> uvec4(0, 4, 0, 4) & 0x0F0F0F0Fu;
  return affine(look_up(codes, levels), 128, unit * (2 * step + 1), 0);
}

const uvec4 ternary_levels = uvec4(0x898179u, 0, 0x877F77u, 0);
const uvec4 three_magnitudes = uvec4(0xAB9988u, 0, 0x556778u, 0);
const uvec4 even_magnitudes = uvec4(0x9C948C84u, 0xBEB4ACA4u, 0x646C747Cu, 0x424C545Cu);
const uvec4 odd_magnitudes = uvec4(0x87858381u, 0x8F8D8B89u, 0x797B7D7Fu, 0x71737577u);

mat4 decode_iq1_s(Address b, uint i) {
  const uint rest = short_at(b + 34 + i / 32 * 2);
  const uvec2 places = two_bytes_at(b + 2 + i / 8) | two_fields(rest, i / 8 % 4 * 3, 3, 3) << 8;
  const uvec2 octets = entries(iq1_book + places) | (rest >> 15) * 0x88888888u;
  return from_octets(octets, ternary_levels, load_f16(b) / 8, rest >> 12 & 7);
}

mat4 decode_iq1_m(Address b, uint i) {
  const uvec2 rest = two_fields(byte_at(b + 32 + i / 16), 0, 4, 4), steps = TwoWords(b + 48).value;
  const uvec2 places = two_bytes_at(b + i / 8) | (rest & 7) << 8;
  const uvec2 halves = (steps >> 12 & 15) | (steps >> 24 & 0xF0);
  const uint step = (i < 128 ? steps.x : steps.y) >> (i / 64 % 2 * 16 + i / 16 % 4 * 3) & 7;
  return from_octets(entries(iq1_book + places) | (rest & 8) * 0x11111111u, ternary_levels,
                     unpackHalf2x16(halves.x | halves.y << 8).x / 8, step);
}

uvec2 signs_before_step(uint rest, uint i) {
  return entries(seven_signs + two_fields(rest, i / 8 % 4 * 7, 7, 7));
}

mat4 decode_iq2_xxs(Address b, uint i) {
  const uint rest = loose_word_at(b + 6 + i / 32 * 8);
  const uvec2 octets = entries(iq2_xxs_book + two_bytes_at(b + 2 + (i / 32 * 8 + i / 8 % 4)));
  return from_octets(octets | signs_before_step(rest, i), three_magnitudes, load_f16(b) / 8, rest >> 28);
}

uint step_of_sixteen(Address steps, uint i) { return byte_at(steps + i / 32) >> i % 32 / 4 & 15; }

mat4 decode_iq2_xs(Address b, uint i) {
  const uint both = loose_word_at(b + 2 + i / 4);
  const uvec2 octets = entries(iq2_xs_book + two_fields(both, 0, 16, 9)) |
                       entries(seven_signs + two_fields(both, 9, 16, 7));
  return from_octets(octets, three_magnitudes, load_f16(b) / 8, step_of_sixteen(b + 66, i));
}

mat4 decode_iq2_s(Address b, uint i) {
  const uvec2 high = two_fields(byte_at(b + 66 + i / 32), i % 32 / 4, 2, 2);
  const uvec2 octets = entries(iq2_s_book + (two_bytes_at(b + 2 + i / 8) | high << 8)) |
                       entries(eight_signs + two_bytes_at(b + 34 + i / 8));
  return from_octets(octets, three_magnitudes, load_f16(b) / 8, step_of_sixteen(b + 74, i));
}

uvec2 from_quads(uvec4 places) { return entries(places.xz) | entries(places.yw) << 4; }

mat4 decode_iq3_xxs(Address b, uint i) {
  const uint rest = loose_word_at(b + 66 + i / 32 * 4);
  const uvec2 octets = from_quads(iq3_xxs_book + bytes_of(loose_word_at(b + 2 + i / 4)));
  return from_octets(octets | signs_before_step(rest, i), even_magnitudes, load_f16(b) / 4, rest >> 28);
}

mat4 decode_iq3_s(Address b, uint i) {
  const uvec4 high = uvec4(byte_at(b + 66 + i / 32)) >> i % 32 / 4 + uvec4(0, 1, 2, 3) & 1;
  const uvec2 octets = from_quads(iq3_s_book + (bytes_of(loose_word_at(b + 2 + i / 4)) | high << 8)) |
                       entries(eight_signs + two_bytes_at(b + 74 + i / 8));
  return from_octets(octets, odd_magnitudes, load_f16(b), byte_at(b + 106 + i / 64) >> i / 32 % 2 * 4 & 15);
}
