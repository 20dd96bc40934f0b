"""A suite is the rows that share one model and one kind of device."""

from bench.runner import Suite
from bench.suites import (
    decoder,
    embedding,
    experts,
    flux2,
    onnx,
    own_transformer,
    sam3,
    serving,
    token_loop,
    transcription,
    video,
    whisper,
    zoo,
)

SUITES: list[Suite] = [
    whisper.gpu_rows,
    sam3.gpu_rows,
    video.gpu_rows,
    own_transformer.gpu_rows,
    decoder.gpu_rows,
    token_loop.gpu_rows,
    experts.gpu_rows,
    serving.gpu_rows,
    embedding.gpu_rows,
    flux2.gpu_rows,
    *zoo.GPU_SUITES,
    whisper.cpu_rows,
    transcription.cpu_rows,
    decoder.cpu_rows,
    token_loop.cpu_rows,
    experts.cpu_rows,
    embedding.cpu_rows,
    onnx.cpu_rows,
    *zoo.CPU_SUITES,
    sam3.cpu_rows,
    video.cpu_rows,
    flux2.cpu_rows,
]
