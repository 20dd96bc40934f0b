// The formats of ir/block_formats.h. decode_F(b, i) gives elements i to i + 15 of the block at b,
// for an i that is a multiple of 16; so many share a scale in every format.

POINTER(LooseWords, uvec4, 4);

uint byte_at(Address a) { return uint(Byte(a).value); }
uint short_at(Address a) { return uint(Short(a).value); }
vec2 two_f16_at(Address a) { return unpackHalf2x16(Word(a).value); }

// Sixteen bytes at a multiple of `alignment`, which is 1, 2, 4 or 16.
uvec4 bytes_at(Address a, const uint alignment) {
  if (alignment == 16) return FourWords(a).value;
  const uvec4 words = LooseWords(a & ~3ul).value;
  if (alignment == 4) return words;
  if (alignment == 1) {
    const uint shift = (uint(a) & 3) * 8, last = Word(a + 15 & ~3ul).value;
    return shift == 0 ? words : words >> shift | uvec4(words.yzw, last) << 32 - shift;
  }
  const uvec4 shifted = words >> 16 | uvec4(words.yzw, short_at(a + 14)) << 16;
  return (uint(a) & 2) == 0 ? words : shifted;
}

// From each byte, `bits` bits from `shift` on.
uvec4 fields(uvec4 bytes, uint shift, const uint bits) {
  return bytes >> shift & 0x01010101u * ((1u << bits) - 1);
}

// Of 32 codes in 16 bytes: the low halves of the bytes come first, then the high halves.
uvec4 nibbles(Address a, uint i, const uint alignment) {
  return fields(bytes_at(a, alignment), i % 32 / 4, 4);
}

// Moves each of sixteen bits to the bottom of a byte.
uvec4 spread_bits(uint bits) {
  return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15) * 0x00204081u & 0x01010101u;
}

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 255; }

// `table` holds sixteen levels, four to a word.
uvec4 look_up(uvec4 codes, const uvec4 table) {
  uvec4 levels = uvec4(0);
  UNROLL for (uint shift = 0; shift < 32; shift += 8) {
    const uvec4 code = codes >> shift;
    const bvec4 odd = bvec4(code & 4);
    const uvec4 words =
        mix(mix(table.xxxx, table.yyyy, odd), mix(table.zzzz, table.wwww, odd), bvec4(code & 8));
    levels |= (words >> (code & 3) * 8 & 255) << shift;
  }
  return levels;
}

// scale * (code - zero) - minimum. A byte put into the mantissa of 2^23 needs no conversion.
mat4 affine(uvec4 codes, uint zero, float scale, float minimum) {
  mat4 values;
  UNROLL for (uint q = 0; q < 4; ++q) {
    precise vec4 levels = uintBitsToFloat(bytes_of(codes[q]) | 0x4B000000u) - float(0x800000 + zero);
    values[q] = fma(levels, vec4(scale), vec4(-minimum));
  }
  return values;
}

// E4M3 has f16's layout with a shorter exponent, and one NaN where f16 has its largest values.
float e4m3_to_float(uint byte) {
  const uint code = byte & 0x7F;
  const float magnitude = code == 0x7F ? NOT_A_NUMBER
                          : code < 8   ? float(code) / 512
                                       : uintBitsToFloat((code << 20) + (120u << 23));
  return byte < 0x80 ? magnitude : -magnitude;
}

mat4 decode_q4_0(Address b, uint i) { return affine(nibbles(b + 2, i, 2), 8, load_f16(b), 0); }

mat4 decode_q4_1(Address b, uint i) {
  const vec2 units = two_f16_at(b);
  return affine(nibbles(b + 4, i, 4), 0, units.x, -units.y);
}

mat4 decode_q5_0(Address b, uint i) {
  const uvec4 codes = nibbles(b + 6, i, 2) | spread_bits(short_at(b + 2 + i / 8)) << 4;
  return affine(codes, 16, load_f16(b), 0);
}

mat4 decode_q5_1(Address b, uint i) {
  const vec2 units = two_f16_at(b);
  const uvec4 codes = nibbles(b + 8, i, 4) | spread_bits(short_at(b + 4 + i / 8)) << 4;
  return affine(codes, 0, units.x, -units.y);
}

mat4 decode_q8_0(Address b, uint i) {
  return affine(bytes_at(b + 2 + i, 2) ^ 0x80808080u, 128, load_f16(b), 0);
}

// Two bits of each of 256 codes, in 64 bytes.
uvec4 bit_pairs(Address a, uint i, const uint alignment) {
  return fields(bytes_at(a + (i / 128 * 32 + i % 32), alignment), i % 128 / 32 * 2, 2);
}

mat4 decode_q2_k(Address b, uint i) {
  const vec2 units = two_f16_at(b + 80);
  const uint steps = byte_at(b + i / 16);
  return affine(bit_pairs(b + 16, i, 4), 0, units.x * (steps & 15), units.y * (steps >> 4));
}

mat4 decode_q3_k(Address b, uint i) {
  const uvec4 codes = bit_pairs(b + 32, i, 2) | fields(bytes_at(b + i % 32, 2), i / 32, 1) << 2;
  const uint g = i / 16;
  const uint steps = (byte_at(b + 96 + g % 8) >> g / 8 * 4 & 15) |
                     (byte_at(b + 104 + g % 4) >> g / 4 * 2 & 3) << 4;
  return affine(codes, 4, load_f16(b + 108) * (int(steps) - 32), 0);
}

// Eight scales and minima of 6 bits in 12 bytes; the last four borrow the others' top bits.
mat4 affine_of_six_bits(uvec4 codes, Address b, uint i) {
  const uvec4 header = bytes_at(b, 16);
  const uvec3 bytes = header.yzw >> i / 32 % 4 * 8;
  const uvec2 steps = i < 128 ? bytes.xy & 63 : (bytes.zz >> uvec2(0, 4) & 15) | (bytes.xy >> 2 & 48);
  const vec2 scales = unpackHalf2x16(header.x) * vec2(steps);
  return affine(codes, 0, scales.x, scales.y);
}

uvec4 wide_nibbles(Address a, uint i) {
  return fields(bytes_at(a + (i / 64 * 32 + i % 32), 16), i / 32 % 2 * 4, 4);
}

mat4 decode_q4_k(Address b, uint i) { return affine_of_six_bits(wide_nibbles(b + 16, i), b, i); }

mat4 decode_q5_k(Address b, uint i) {
  const uvec4 top = fields(bytes_at(b + 16 + i % 32, 16), i / 32, 1);
  return affine_of_six_bits(wide_nibbles(b + 48, i) | top << 4, b, i);
}

mat4 decode_q6_k(Address b, uint i) {
  const uvec4 low = fields(bytes_at(b + (i / 128 * 64 + i % 64), 2), i % 128 / 64 * 4, 4);
  const int steps = int(byte_at(b + 192 + i / 16) ^ 128) - 128;
  return affine(low | bit_pairs(b + 128, i, 2) << 4, 32, load_f16(b + 208) * steps, 0);
}

const uvec4 non_linear_levels = uvec4(0x3F2D1801u, 0x766A5D4Fu, 0xA6998D81u, 0xF1D9C5B5u);

mat4 decode_iq4_nl(Address b, uint i) {
  return affine(look_up(nibbles(b + 2, i, 2), non_linear_levels), 128, load_f16(b), 0);
}

mat4 decode_iq4_xs(Address b, uint i) {
  const uvec2 header = TwoWords(b).value;
  const uint g = i / 32, steps = (header.y >> g * 4 & 15) | (header.x >> (16 + g * 2) & 3) << 4;
  const float scale = unpackHalf2x16(header.x).x * (int(steps) - 32);
  return affine(look_up(nibbles(b + 8 + g * 16, i, 4), non_linear_levels), 128, scale, 0);
}

mat4 decode_tq1_0(Address b, uint i) {
  const bool is_last = i == 240;
  const uvec4 read = bytes_at(b + (i < 160 ? i % 32 : is_last ? 36 : 32), 2);
  const uvec4 bytes = is_last ? read.wwww : read;
  const uint digit = i < 160 ? i / 32 : i / 16 - 10;
  const uvec4 powers = is_last ? uvec4(1, 3, 9, 27) : uvec4(digit == 4 ? 81 : 0x1B090301u >> 8 * digit & 255);
  const uvec4 even = ((bytes & 0xFF00FFu) * powers & 0xFF00FFu) * 3;
  const uvec4 odd = ((bytes >> 8 & 0xFF00FFu) * powers & 0xFF00FFu) * 3;
  return affine((even >> 8 & 0x30003u) | (odd & 0x3000300u), 1, load_f16(b + 52), 0);
}

mat4 decode_tq2_0(Address b, uint i) { return affine(bit_pairs(b, i, 2), 1, load_f16(b + 64), 0); }

mat4 decode_q1_0(Address b, uint i) {
  return affine(spread_bits(short_at(b + 2 + i / 8)) << 1, 1, load_f16(b), 0);
}

mat4 decode_q2_0(Address b, uint i) {
  const uvec4 twice = bytes_of(short_at(b + 2 + i / 4) | short_at(b + 4 + i / 4) << 16) * 0x1001u;
  return affine(fields(twice | twice << 6, 0, 2), 1, load_f16(b), 0);
}

mat4 of_integer_group(uvec4 codes, Address b) {
  const uvec2 header = TwoWords(b).value;
  return affine(codes, header.y, uintBitsToFloat(header.x), 0);
}

mat4 decode_int4_g32(Address b, uint i) { return of_integer_group(nibbles(b + 8, i, 4), b); }
mat4 decode_int4_g128(Address b, uint i) { return of_integer_group(nibbles(b + 8 + i / 32 * 16, i, 4), b); }
mat4 decode_int8_g32(Address b, uint i) { return of_integer_group(bytes_at(b + 8 + i, 4), b); }

const uvec4 doubled = uvec4(0x83828180u, 0x8C888684u, 0x7D7E7F80u, 0x74787A7Cu);

mat4 decode_mxfp4(Address b, uint i) {
  return affine(look_up(nibbles(b + 1, i, 1), doubled), 128, uintBitsToFloat(byte_at(b) << 23) / 2, 0);
}

mat4 decode_nvfp4(Address b, uint i) {
  const float scale = e4m3_to_float(byte_at(b + i / 16)) / 2;
  return affine(look_up(nibbles(b + 2, i, 2), doubled), 128, scale, 0);
}

mat4 from_e4m3(uvec4 words) {
  mat4 values;
  UNROLL for (uint j = 0; j < 16; ++j) values[j / 4][j % 4] = e4m3_to_float(bytes_of(words[j / 4])[j % 4]);
  return values;
}

mat4 decode_fp8(Address b, uint i) { return from_e4m3(bytes_at(b, 16)); }

mat4 decode_fp8_g32(Address b, uint i) {
  return from_e4m3(bytes_at(b + 4 + i, 4)) * uintBitsToFloat(Word(b).value);
}

mat4 decode_fp8_g128(Address b, uint i) { return decode_fp8_g32(b, i); }

// Selecting, unlike indexing, keeps the values in registers.
vec4 four_of(mat4 values, uint i) {
  return (i & 8) == 0 ? ((i & 4) == 0 ? values[0] : values[1]) : (i & 4) == 0 ? values[2] : values[3];
}

float one_of(mat4 values, uint i) {
  const vec4 four = four_of(values, i);
  return (i & 2) == 0 ? ((i & 1) == 0 ? four.x : four.y) : (i & 1) == 0 ? four.z : four.w;
}
