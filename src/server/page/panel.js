// What the sections of all the tasks do alike: a form, files, and one request at a time.

import { find, flip } from "./dom.js";

export class Panel {
  /**
   * @param {HTMLElement} section
   * @param {string[]} models
   */
  constructor(section, models) {
    this.section = section;
    this.models = models;
    this.model = models[0];
    this.form = find(section, "form", HTMLFormElement);
    this.results = find(section, ".results", HTMLElement);
    this.scroller = find(section, ".scroller", HTMLElement);
    /** @type {AbortController | null} */
    this.running = null;

    this.button("stop").addEventListener("click", () => this.stop());
    for (const toggle of section.querySelectorAll("[aria-controls]")) {
      const options = find(section, ".options", HTMLElement);
      toggle.addEventListener("click", () => {
        options.hidden = !flip(toggle, "aria-expanded");
      });
      // The browser cannot point at a bad field that is hidden.
      options.addEventListener("invalid", () => {
        options.hidden = false;
        toggle.setAttribute("aria-expanded", "true");
      }, true);
    }
    for (const prompt of section.querySelectorAll("textarea")) {
      prompt.addEventListener("input", () => this.setPrompt(prompt.value));
      prompt.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
        // A phone's keyboard has no other way to start a line.
        if (matchMedia("(pointer: coarse)").matches) return;
        event.preventDefault();
        this.form.requestSubmit();
      });
    }
  }

  /** @param {string} name Its class. */
  button(name) {
    return find(this.form, `button.${name}`, HTMLButtonElement);
  }

  /** @param {string} name */
  field(name) {
    return String(new FormData(this.form).get(name)).trim();
  }

  get prompt() {
    return find(this.form, "textarea", HTMLTextAreaElement);
  }

  /**
   * The box grows to fit.
   * @param {string} text
   */
  setPrompt(text) {
    const { prompt } = this;
    if (prompt.value !== text) prompt.value = text;
    prompt.style.height = "";
    if (text && prompt.scrollHeight) prompt.style.height = `${prompt.scrollHeight}px`;
  }

  /** @param {string} text */
  setStatus(text) {
    for (const status of this.section.querySelectorAll(".status")) status.textContent = text;
  }

  /** @param {string} text */
  setError(text) {
    find(this.section, ".error", HTMLElement).textContent = text;
  }

  /** @param {() => void} handle It is not called while a request runs. */
  onSubmit(handle) {
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.running) handle();
    });
  }

  /** @param {(files: File[]) => void} handle Gets files that are chosen, dropped or pasted. */
  onFiles(handle) {
    const input = find(this.form, "[type=file]", HTMLInputElement);
    this.button("choose").addEventListener("click", () => input.click());
    input.addEventListener("change", () => {
      const files = [...input.files || []];
      input.value = ""; // So that the same file can be chosen again.
      if (files.length) handle(files);
    });
    /** @type {(event: Event, data: DataTransfer | null) => void} */
    const take = (event, data) => {
      if (this.section.hidden || !data || !data.files.length) return;
      event.preventDefault();
      handle([...data.files]);
    };
    document.addEventListener("drop", (event) => take(event, event.dataTransfer));
    document.addEventListener("paste", (event) => take(event, event.clipboardData));
  }

  /** Closing the connection also cancels the server's work. */
  stop() {
    if (this.running) this.running.abort();
  }

  /**
   * Runs `work` in place of any that is under way, and shows the error that it throws.
   * @param {string} status
   * @param {(signal: AbortSignal) => Promise<string | void>} work It may return the next status.
   */
  async run(status, work) {
    this.stop();
    const controller = new AbortController();
    this.setRunning(controller, status);
    this.setError("");
    const outcome = await work(controller.signal).catch((error) => {
      if (!controller.signal.aborted) this.setError(error.message);
    });
    if (this.running === controller) this.setRunning(null, outcome || "");
  }

  /**
   * @private
   * @param {AbortController | null} controller
   * @param {string} status
   */
  setRunning(controller, status) {
    this.running = controller;
    this.setStatus(status);
    this.section.classList.toggle("busy", Boolean(controller));
    const shown = this.button(controller ? "stop" : "start");
    const hidden = this.button(controller ? "start" : "stop");
    shown.hidden = false;
    if (document.activeElement === hidden) shown.focus();
    hidden.hidden = true;
  }
}
