// Asks which models are served, with a key if one is needed, and offers their tasks.

import { ApiError, request, setKey } from "./api.js";
import { startChat } from "./chat.js";
import { find, make } from "./dom.js";
import { startImagine } from "./imagine.js";
import { Panel } from "./panel.js";
import { startSegment } from "./segment.js";
import { startTranscribe } from "./transcribe.js";

/** @typedef {{id: string, tasks: string[]}} Model */

const views = [
  { hash: "#chat", task: "generate", start: startChat },
  { hash: "#transcribe", task: "transcribe", start: startTranscribe },
  { hash: "#imagine", task: "imagine", start: startImagine },
  { hash: "#segment", task: "segment", start: startSegment },
];

const main = find(document, "main", HTMLElement);
const nav = find(document, "nav", HTMLElement);
const picker = find(document, "#model", HTMLSelectElement);
const welcome = find(document, "#welcome", HTMLElement);
const keyForm = find(welcome, "form", HTMLFormElement);
const keyInput = find(keyForm, "input", HTMLInputElement);

/**
 * Shows the panel that the address names, or else the first.
 * @param {Panel[]} panels
 */
function navigate(panels) {
  const current = panels.find(({ section }) => `#${section.id}` === location.hash) || panels[0];
  for (const { section } of panels) section.hidden = section !== current.section;
  for (const link of nav.querySelectorAll("a")) {
    if (link.hash === `#${current.section.id}`) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  picker.replaceChildren(...current.models.map((name) => new Option(name, name)));
  picker.value = current.model;
  picker.onchange = () => {
    current.model = picker.value;
  };
}

/** @param {Model[]} models */
function offer(models) {
  const panels = views.flatMap(({ hash, task, start }) => {
    const names = models.filter(({ tasks }) => tasks.includes(task)).map(({ id }) => id);
    find(nav, `[href="${hash}"]`, HTMLElement).hidden = !names.length;
    if (!names.length) return [];
    const panel = new Panel(find(main, hash, HTMLElement), names);
    start(panel);
    return [panel];
  });
  keyForm.hidden = true;
  welcome.hidden = panels.length > 0;
  if (!panels.length) {
    find(welcome, "ul", HTMLElement).append(...models.map(({ id }) => make("li", {}, [id])));
    find(welcome, "#no-tasks", HTMLElement).hidden = false;
    return;
  }
  nav.hidden = panels.length < 2;
  picker.hidden = false;
  navigate(panels);
  window.addEventListener("hashchange", () => navigate(panels));
  // On a phone, this would cover the page with a keyboard.
  const prompt = main.querySelector("section:not([hidden]) textarea");
  if (prompt instanceof HTMLElement && matchMedia("(pointer: fine)").matches) prompt.focus();
}

async function connect() {
  const alert = find(welcome, ".error", HTMLElement);
  const submit = find(keyForm, "button", HTMLButtonElement);
  alert.textContent = "";
  submit.disabled = true;
  try {
    offer((await (await request("v1/models")).json()).data);
  } catch (error) {
    welcome.hidden = false;
    if (error instanceof ApiError && error.status === 401) {
      if (keyInput.value) alert.textContent = "That is not the server's key.";
      keyForm.hidden = false;
      keyInput.focus();
      keyInput.select();
    } else {
      alert.textContent = /** @type {Error} */ (error).message;
    }
  }
  submit.disabled = false;
}

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(keyInput.value.trim());
  connect();
});

// Left to the browser, a dropped file would replace the page.
for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    main.classList.toggle("dropping", type === "dragover");
  });
}

connect();
