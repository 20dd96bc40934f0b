// Speech to timed text.

import { formOf, request } from "./api.js";
import { find, make } from "./dom.js";
import { record } from "./recorder.js";

/** @typedef {{start: number, end: number, text: string}} Segment */

/**
 * Such as 0:07 or 1:02:03.
 * @param {number} seconds
 */
function clock(seconds) {
  return new Date(1000 * seconds).toISOString().slice(11, 19).replace(/^(00:)?0?/, "");
}

/** @param {import("./panel.js").Panel} panel */
export function startTranscribe(panel) {
  const player = find(panel.section, ".player", HTMLElement);
  const audio = find(player, "audio", HTMLAudioElement);
  const recordButton = panel.button("record");
  /** @type {File} */
  let file;
  /** @type {Segment[]} */
  let segments = [];
  /** @type {AbortController | null} */
  let recording = null;

  /** @param {Segment} segment */
  function lineOf({ start, text }) {
    const button = make("button", { className: "quiet" },
      [make("time", {}, [clock(start)]), make("span", { dir: "auto" }, [text.trim()])]);
    button.addEventListener("click", () => {
      audio.currentTime = start;
      audio.play().catch((error) => {
        if (error.name !== "AbortError") panel.setError("This browser cannot play the file.");
      });
    });
    return make("li", {}, [button]);
  }

  function transcribe() {
    panel.results.replaceChildren();
    panel.run("Transcribing", async (signal) => {
      const form = formOf({
        model: panel.model,
        file,
        response_format: "verbose_json",
        language: panel.field("language"),
        hotwords: panel.field("hotwords"),
      });
      const response = await request(`v1/audio/${panel.field("route")}`, form, signal);
      const transcript = await response.json();
      segments = transcript.segments;
      panel.results.replaceChildren(...segments.map(lineOf));
      if (!segments.length) return "No speech was found.";
      return `${clock(transcript.duration)} · Language: ${transcript.language}`;
    });
  }

  /** @param {File} chosen */
  function open(chosen) {
    file = chosen;
    find(player, "h2", HTMLElement).textContent = file.name;
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(file);
    player.hidden = false;
    panel.button("start").disabled = false;
    transcribe();
  }

  async function startRecording() {
    recording = new AbortController();
    recordButton.setAttribute("aria-pressed", "true");
    audio.pause();
    panel.stop();
    panel.setError("");
    try {
      open(await record(recording.signal,
        () => panel.setStatus("Recording. Press Record again to finish.")));
    } catch (error) {
      panel.setStatus("");
      panel.setError(/** @type {Error} */ (error).message);
    }
    recording = null;
    recordButton.setAttribute("aria-pressed", "false");
  }

  panel.onFiles((files) => open(files[0]));
  panel.onSubmit(transcribe);
  recordButton.addEventListener("click", () => recording ? recording.abort() : startRecording());
  // The microphone must not stay on where its button cannot be seen.
  window.addEventListener("hashchange", () => recording && recording.abort());
  audio.addEventListener("timeupdate", () => {
    const now = audio.currentTime + 0.001; // A seek may land just before its time.
    panel.results.querySelectorAll("button").forEach((button, index) => {
      const { start, end } = segments[index];
      button.setAttribute("aria-current", String(start <= now && now < end));
    });
  });
}
