// The pictures that wait in a form.

import { find, make } from "./dom.js";

/**
 * @param {Blob} file
 * @returns {Promise<string>}
 */
export function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export class Attachments {
  /** @param {import("./panel.js").Panel} panel */
  constructor(panel) {
    this.panel = panel;
    this.list = find(panel.form, ".attachments", HTMLElement);
    /** @type {Map<HTMLElement, File>} */
    this.items = new Map();
    panel.onFiles((files) => {
      panel.setError("");
      this.add(files);
      panel.prompt.focus();
    });
  }

  get files() {
    return [...this.items.values()];
  }

  /** @param {File[]} files */
  add(files) {
    for (const file of files) {
      // A file of no known type is left for the server to judge.
      if (file.type && !file.type.startsWith("image/")) {
        this.panel.setError(`${file.name} is not a picture.`);
        continue;
      }
      const image = make("img", { alt: file.name, title: file.name });
      dataUrlOf(file).then(
        (url) => image.setAttribute("src", url),
        () => this.panel.setError(`${file.name} cannot be read.`));
      const remove = make("button", { type: "button", ariaLabel: `Remove ${file.name}` }, ["×"]);
      const item = make("li", {}, [image, remove]);
      remove.addEventListener("click", () => {
        this.items.delete(item);
        item.remove();
        this.panel.prompt.focus();
      });
      this.items.set(item, file);
      this.list.append(item);
    }
  }

  clear() {
    this.items.clear();
    this.list.replaceChildren();
  }
}
