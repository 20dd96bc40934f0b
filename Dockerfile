# The command and the Python package, from the wheel that `make dist` has built.
#   docker build -t warploom .
#   docker build -t warploom --build-arg EXTRAS='[cuda]' .
FROM python:3.13-slim

RUN apt-get update && apt-get install --yes --no-install-recommends ffmpeg libheif1 libtiff6 libvulkan1 \
    && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=""
RUN --mount=source=dist,target=/dist \
    pip install --no-cache-dir "$(echo /dist/warploom-*-abi3-*.whl)$EXTRAS"

RUN useradd --create-home warploom && install --directory --owner warploom /home/warploom/.cache
USER warploom
WORKDIR /home/warploom
VOLUME /home/warploom/.cache
ENTRYPOINT ["warploom"]
