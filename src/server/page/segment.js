// Segmenting a picture, by clicks or by phrases.

import { formOf, request } from "./api.js";
import { find, flip, make } from "./dom.js";
import { colourOf, drawMasks } from "./masks.js";

/** @typedef {{x: number, y: number}} Place As fractions of the picture's sides. */
/** @typedef {{label: string, score: number, mask: {counts: string}}} Found */

/** Each click sends the picture again, and the model sees fewer pixels than this anyway. */
const longestSide = 1536;

const arrows = new Map(Object.entries({
  ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1],
}));

/** @param {number} fraction */
const clamp = (fraction) => Math.max(0, Math.min(1, fraction));

/**
 * @param {HTMLElement} element
 * @param {Place} place
 */
function moveTo(element, { x, y }) {
  Object.assign(element.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  return element;
}

/** @param {import("./panel.js").Panel} panel */
export function startSegment(panel) {
  const stage = find(panel.results, ".stage", HTMLElement);
  const photo = find(stage, ".photo", HTMLCanvasElement);
  const overlay = find(stage, ".masks", HTMLCanvasElement);
  const marks = find(stage, ".points", HTMLElement);
  const cursorMark = find(stage, ".cursor", HTMLElement);
  const exclude = panel.button("exclude");
  /**
   * What is drawn is what is sent, so the server cannot turn it another way than the browser has.
   * @type {Promise<Blob | null>}
   */
  let upload = Promise.resolve(null);
  /** @type {(Place & {isPositive: boolean})[]} */
  let points = [];
  let cursor = { x: 0.5, y: 0.5 };

  /** @param {Found[]} objects */
  function show(objects) {
    drawMasks(overlay, objects.map(({ mask }) => mask));
    find(panel.results, ".objects", HTMLElement).replaceChildren(...objects.map((object, index) => {
      const item = make("li", {}, [`${object.label} ${object.score.toFixed(2)}`]);
      item.style.setProperty("--colour", `rgb(${colourOf(index)})`);
      return item;
    }));
  }

  function clear() {
    panel.stop();
    points = [];
    marks.replaceChildren();
    exclude.setAttribute("aria-pressed", "false");
    show([]);
    panel.setStatus("");
    panel.setError("");
  }

  /** @param {Record<string, string | string[]>} prompts */
  function segment(prompts) {
    panel.run("Segmenting", async (signal) => {
      const image = await upload;
      if (!image) throw new Error("Choose a picture first.");
      const form = formOf({ model: panel.model, image, ...prompts });
      const { objects } = await (await request("v1/segment", form, signal)).json();
      show(objects);
      return `${objects.length || "No"} ${objects.length === 1 ? "object" : "objects"}`;
    });
  }

  /** @param {boolean} withShift */
  function addPoint(withShift) {
    const isPositive = !withShift && exclude.getAttribute("aria-pressed") !== "true";
    points.push({ ...cursor, isPositive });
    marks.append(moveTo(make("span", { className: isPositive ? "" : "negative" }), cursor));
    /** @type {(fraction: number, side: number) => number} */
    const pixel = (fraction, side) => Math.min(Math.floor(fraction * side), side - 1);
    /** @param {boolean} sign */
    const listed = (sign) => points.filter((point) => point.isPositive === sign)
      .map(({ x, y }) => `${pixel(x, photo.width)},${pixel(y, photo.height)}`);
    segment({ point: listed(true), negative_point: listed(false) });
  }

  /** @type {(x: number, y: number) => void} */
  const setCursor = (x, y) => {
    cursor = { x: clamp(x), y: clamp(y) };
    moveTo(cursorMark, cursor);
  };

  panel.onFiles(async ([file]) => {
    const bitmap = await createImageBitmap(file).catch(() => null);
    if (!bitmap) {
      panel.setError(`This browser cannot show ${file.name} as a picture.`);
      return;
    }
    const scale = Math.min(1, longestSide / Math.max(bitmap.width, bitmap.height));
    photo.width = overlay.width = Math.max(1, Math.round(scale * bitmap.width));
    photo.height = overlay.height = Math.max(1, Math.round(scale * bitmap.height));
    const context = /** @type {CanvasRenderingContext2D} */ (photo.getContext("2d"));
    context.imageSmoothingQuality = "high";
    context.drawImage(bitmap, 0, 0, photo.width, photo.height);
    bitmap.close();
    upload = new Promise((resolve) => photo.toBlob(resolve));
    clear();
    setCursor(0.5, 0.5);
    stage.style.setProperty("--aspect", String(photo.width / photo.height));
    stage.setAttribute("aria-label", file.name);
    panel.results.hidden = false;
    stage.focus();
  });
  stage.addEventListener("click", (event) => {
    const { left, top, width, height } = photo.getBoundingClientRect();
    setCursor((event.clientX - left) / width, (event.clientY - top) / height);
    addPoint(event.shiftKey);
  });
  stage.addEventListener("keydown", (event) => {
    const arrow = arrows.get(event.key);
    if (arrow) setCursor(cursor.x + arrow[0] / 50, cursor.y + arrow[1] / 50);
    else if (event.key === "Enter" || event.key === " ") addPoint(event.shiftKey);
    else return;
    event.preventDefault();
  });
  exclude.addEventListener("click", () => flip(exclude, "aria-pressed"));
  panel.button("clear").addEventListener("click", clear);
  panel.onSubmit(() => {
    clear();
    segment({
      text: panel.field("prompt").split(/[,\n]/).map((phrase) => phrase.trim()),
      threshold: panel.field("threshold"),
      max_objects: panel.field("max_objects"),
    });
  });
}
