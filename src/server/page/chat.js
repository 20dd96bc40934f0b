// The chat.

import { events, request } from "./api.js";
import { Attachments, dataUrlOf } from "./attachments.js";
import { make } from "./dom.js";
import { showMarkdown } from "./markdown.js";

/** @typedef {{role: string, content: string | object[], reasoning_content?: string}} Message */

/** A reply as it streams in. */
class Reply {
  /** @param {HTMLElement} scroller */
  constructor(scroller) {
    this.scroller = scroller;
    this.text = "";
    this.reasoning = "";
    this.isCutShort = false;
    this.isWhole = false;
    this.tokens = 0;
    this.firstTime = 0;
    this.lastTime = 0;
    this.frame = 0;
    this.thought = make("p", { dir: "auto" });
    this.details = make("details", { hidden: true },
      [make("summary", {}, ["Reasoning"]), this.thought]);
    this.body = make("div", { className: "markdown" });
    this.footer = make("footer", { className: "pending" });
    this.element = make("article", { className: "reply", ariaLabel: "Reply", ariaBusy: "true" },
      [this.details, this.body, this.footer]);
  }

  /**
   * @param {object} chunk
   * @param {{delta: Record<string, string>, finish_reason: string | null}[]} chunk.choices
   * @param {{completion_tokens: number}} [chunk.usage]
   */
  add({ choices, usage }) {
    if (usage) this.tokens = usage.completion_tokens;
    for (const { delta, finish_reason: reason } of choices) {
      this.text += delta.content || "";
      this.reasoning += delta.reasoning_content || "";
      this.isCutShort = reason === "length";
      this.lastTime = performance.now();
      this.firstTime = this.firstTime || this.lastTime;
    }
    this.frame = this.frame || requestAnimationFrame(() => this.draw());
  }

  /** @param {string} footer */
  draw(footer = "") {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const { scroller } = this;
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    this.details.hidden = !this.reasoning;
    this.thought.textContent = this.reasoning;
    showMarkdown(this.body, this.text);
    this.footer.textContent = footer;
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }

  finish() {
    const seconds = (this.lastTime - this.firstTime) / 1000;
    const notes = [
      this.tokens && `${this.tokens} ${this.tokens === 1 ? "token" : "tokens"}`,
      // A reply that came all at once says nothing about the rate.
      this.tokens > 1 && seconds > 0.1 && `${((this.tokens - 1) / seconds).toFixed(1)} tokens/s`,
      this.isWhole ? this.isCutShort && "Cut short at the limit" : "Stopped",
    ];
    this.footer.className = "";
    this.draw(notes.filter(Boolean).join(" · "));
    this.element.ariaBusy = "false";
  }
}

/** @param {import("./panel.js").Panel} panel */
export function startChat(panel) {
  const attachments = new Attachments(panel);
  /** @type {Message[]} */
  let history = [];

  /** @param {Message[]} messages */
  function bodyFor(messages) {
    const system = panel.field("system");
    /** @param {string} name */
    const number = (name) => panel.field(name) ? Number(panel.field(name)) : undefined;
    return {
      model: panel.model,
      messages: system ? [{ role: "system", content: system }, ...messages] : messages,
      temperature: number("temperature"),
      max_tokens: number("max_tokens"),
      stream: true,
      stream_options: { include_usage: true },
    };
  }

  /**
   * @param {string} text
   * @param {File[]} files
   * @param {AbortSignal} signal
   */
  async function ask(text, files, signal) {
    const chat = history;
    const urls = await Promise.all(files.map(dataUrlOf));
    const pictures = urls.map((url) => ({ type: "image_url", image_url: { url } }));
    const content = urls.length ? [...pictures, { type: "text", text }] : text;
    const message = { role: "user", content };
    const question = make("article", { className: "question", ariaLabel: "You" },
      urls.map((src, index) => make("img", { src, alt: files[index].name })));
    if (text) question.append(make("div", {}, [make("p", { dir: "auto" }, [text])]));
    // Their heights must be known before scrolling.
    await Promise.allSettled([...question.querySelectorAll("img")].map((image) => image.decode()));

    const reply = new Reply(panel.scroller);
    panel.setPrompt("");
    attachments.clear();
    panel.results.append(question, reply.element);
    panel.scroller.scrollTop = panel.scroller.scrollHeight;
    try {
      const response = await request("v1/chat/completions", bodyFor([...chat, message]), signal);
      for await (const chunk of events(response)) reply.add(chunk);
      reply.isWhole = true;
    } finally {
      if (reply.firstTime) {
        reply.finish();
        const thought = reply.reasoning || undefined;
        chat.push(message, { role: "assistant", content: reply.text, reasoning_content: thought });
      } else {
        // A turn that got no reply goes back to the form, where it can be mended.
        question.remove();
        reply.element.remove();
        if (chat === history) {
          panel.setPrompt([text, panel.prompt.value].filter(Boolean).join("\n"));
          attachments.add(files);
        }
      }
    }
  }

  panel.onSubmit(() => {
    const text = panel.field("prompt");
    const { files } = attachments;
    if (text || files.length) panel.run("", (signal) => ask(text, files, signal));
  });
  panel.button("clear").addEventListener("click", () => {
    panel.stop();
    history = [];
    panel.results.replaceChildren();
    panel.setError("");
    panel.prompt.focus();
  });
}
