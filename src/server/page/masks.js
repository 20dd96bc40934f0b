// Drawing the masks that /v1/segment gives.

const colours = [
  [66, 133, 255], [255, 171, 38], [38, 198, 128], [244, 82, 140], [163, 113, 247], [38, 198, 218],
];

/** @param {number} index An object's place in the list. */
export function colourOf(index) {
  return colours[index % colours.length];
}

/**
 * Compressed COCO RLE: runs that are off and on in turn, down the columns. Each is a signed number
 * in groups of five bits, and from the fourth on it is relative to the run before the last.
 * @param {string} counts
 * @param {number} size
 * @returns {Uint8Array} In the order of the columns.
 */
function decode(counts, size) {
  const mask = new Uint8Array(size);
  /** @type {number[]} */
  const runs = [];
  let value = 0, scale = 1, filled = 0;
  for (const letter of counts) {
    const group = letter.charCodeAt(0) - 48;
    value += (group & 31) * scale;
    scale *= 32;
    if (group & 32) continue;
    const run = value - (group & 16 ? scale : 0) + (runs.length > 2 ? runs[runs.length - 2] : 0);
    mask.fill(runs.length % 2, filled, filled + run);
    runs.push(run);
    filled += run;
    value = 0;
    scale = 1;
  }
  return mask;
}

/**
 * Tints and outlines each mask, on a canvas of their size. The first is on top.
 * @param {HTMLCanvasElement} canvas
 * @param {{counts: string}[]} masks
 */
export function drawMasks(canvas, masks) {
  const { width, height } = canvas;
  const overlay = new ImageData(width, height);
  const line = Math.ceil(Math.max(width, height) / 600);
  masks.forEach(({ counts }, index) => {
    const mask = decode(counts, width * height);
    const colour = colourOf(index);
    for (let i = mask.indexOf(1); i >= 0; i = mask.indexOf(1, i + 1)) {
      const y = i % height;
      const at = 4 * (y * width + (i - y) / height);
      if (overlay.data[at + 3]) continue;
      const isInside = y >= line && y < height - line && mask[i - line] && mask[i + line] &&
        mask[i - line * height] && mask[i + line * height];
      overlay.data.set(colour, at);
      overlay.data[at + 3] = isInside ? 110 : 255;
    }
  });
  /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d")).putImageData(overlay, 0, 0);
}
