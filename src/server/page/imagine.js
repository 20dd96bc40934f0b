// Making and editing images.

import { formOf, request } from "./api.js";
import { Attachments } from "./attachments.js";
import { make } from "./dom.js";

/** @param {import("./panel.js").Panel} panel */
export function startImagine(panel) {
  const attachments = new Attachments(panel);

  /**
   * @param {string} prompt
   * @param {string} size
   * @param {{b64_json: string, seed: number}} picture
   */
  function figureOf(prompt, size, { b64_json: encoded, seed }) {
    const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
    const file = new File([bytes], `image-${seed}.png`, { type: "image/png" });
    const url = URL.createObjectURL(file);
    const edit = make("button", { className: "quiet" }, ["Edit"]);
    edit.addEventListener("click", () => {
      attachments.clear();
      attachments.add([file]);
      panel.setPrompt("");
      panel.prompt.focus();
    });
    return make("figure", {}, [
      make("img", { src: url, alt: prompt }),
      make("figcaption", {}, [
        make("p", { dir: "auto" }, [prompt]),
        make("div", { className: "row" }, [
          make("small", {}, [`${size} · Seed ${seed}`]),
          edit,
          make("a", { className: "button quiet", href: url, download: file.name }, ["Save"]),
        ]),
      ]),
    ]);
  }

  panel.onSubmit(() => {
    const prompt = panel.field("prompt");
    const image = attachments.files;
    const form = formOf({
      model: panel.model,
      prompt,
      image,
      size: panel.field("size"),
      steps: panel.field("steps"),
      seed: panel.field("seed"),
      variant: panel.field("variant"),
    });
    panel.run(image.length ? "Editing the image" : "Making the image", async (signal) => {
      const route = image.length ? "edits" : "generations";
      const { size, data } = await (await request(`v1/images/${route}`, form, signal)).json();
      panel.results.prepend(figureOf(prompt, size, data[0]));
      panel.scroller.scrollTop = 0;
    });
  });
}
