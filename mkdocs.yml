# The manual as a site; `make docs` builds it.
site_name: Warploom
site_description: A compiler and runtime for neural networks
site_dir: build-docs
use_directory_urls: false # So that it also works from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [tools/site/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # Reads the stubs, so nothing need be built.
            extensions: [tools/site/python_api.py]
            filters: ["!^_", "^__(call|init)__$"]
            heading_level: 2
            line_length: 90
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - index.md
      - install.md
      - status.md
      - performance.md
  - Guides:
      - Built-in models:
          - guides/transcribe.md
          - guides/generate.md
          - guides/structured-output.md
          - guides/tools.md
          - guides/embeddings.md
          - guides/imagine.md
          - guides/segment.md
          - guides/track.md
          - guides/serve.md
      - Your own models:
          - guides/pytorch.md
          - guides/onnx.md
          - guides/graphs.md
      - Every model:
          - guides/models.md
          - guides/quantise.md
          - guides/devices.md
          - guides/library.md
          - guides/profiling.md
  - Reference:
      - Interfaces:
          - The command: reference/cli.md
          - reference/server.md
          - reference/python.md
          - reference/cpp.md
          - reference/c.md
      - Ops:
          - reference/ops.md
          - reference/python-ops.md
          - reference/sequences.md
          - reference/pytorch.md
          - reference/onnx.md
      - Models:
          - reference/language-models.md
          - reference/embedding-models.md
          - reference/flux2.md
          - reference/segmentation.md
          - reference/named-graphs.md
      - Files:
          - reference/checkpoints.md
          - reference/quantisation.md
          - reference/tokenizers.md
          - reference/audio.md
          - reference/images.md
          - reference/limits.md
  - Internals:
      - internals/architecture.md
      - internals/generation.md
      - internals/whisper.md
      - Backends:
          - internals/cpu.md
          - internals/cuda.md
          - internals/vulkan.md
          - internals/op-kernels.md
          - internals/fallback.md
      - internals/extending.md
      - internals/testing.md
