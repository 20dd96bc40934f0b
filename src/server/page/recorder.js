// Recording from the microphone. Browsers record in WebM or MP4, for which the server would need
// ffmpeg, so the sound is decoded here and sent as WAV.

const rate = 16000;

/**
 * In 16 bits, with the channels mixed.
 * @param {AudioBuffer} sound
 */
function wavOf(sound) {
  const channels = [...Array(sound.numberOfChannels).keys()].map((c) => sound.getChannelData(c));
  const data = new DataView(new ArrayBuffer(2 * sound.length));
  for (let i = 0; i < sound.length; ++i) {
    const mean = channels.reduce((sum, channel) => sum + channel[i], 0) / channels.length;
    data.setInt16(2 * i, Math.round(32767 * Math.max(-1, Math.min(1, mean))), true);
  }
  /** @type {(bytes: number, value: number) => Uint8Array} */
  const integer = (bytes, value) => Uint8Array.from({ length: bytes }, (_, i) => value >>> 8 * i);
  return new File([
    "RIFF", integer(4, 36 + data.byteLength), "WAVE",
    "fmt ", integer(4, 16), integer(2, 1), integer(2, 1), // PCM, in one channel.
    integer(4, rate), integer(4, 2 * rate), integer(2, 2), integer(2, 16),
    "data", integer(4, data.byteLength), data,
  ], "Recording.wav", { type: "audio/wav" });
}

/**
 * Records until `signal` aborts, or the microphone goes away.
 * @param {AbortSignal} signal
 * @param {() => void} onStart
 * @returns {Promise<File>}
 */
export async function record(signal, onStart) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow the microphone only over HTTPS or on localhost.");
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  /** @type {Blob[]} */
  const parts = [];
  try {
    if (!signal.aborted) {
      const recorder = new MediaRecorder(stream);
      recorder.addEventListener("dataavailable", (event) => parts.push(event.data));
      signal.addEventListener("abort", () => recorder.state === "inactive" || recorder.stop());
      recorder.start();
      onStart();
      await new Promise((resolve) => recorder.addEventListener("stop", resolve));
    }
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
  const encoded = await new Blob(parts).arrayBuffer();
  return wavOf(await new OfflineAudioContext(1, 1, rate).decodeAudioData(encoded).catch(() => {
    throw new Error("Nothing was recorded.");
  }));
}
