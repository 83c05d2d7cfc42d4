# Build from the repository's root: docker build -f deploy/Dockerfile -t stream-explainer .
FROM python:3.15-slim AS build
# lz4 has no wheel for Python 3.15, so pip compiles it. Without liblz4-dev, it uses its bundled C sources.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY pyproject.toml README.md ./
COPY stream_explainer stream_explainer
RUN python -m venv /opt/stream-explainer && /opt/stream-explainer/bin/pip install --no-cache-dir .

# The final image has no C compiler. Numba generates its code with the LLVM in llvmlite's wheel.
FROM python:3.15-slim
COPY --from=build /opt/stream-explainer /opt/stream-explainer
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin explainer \
    && install -d -o explainer /var/cache/stream-explainer /var/lib/stream-explainer
# The daemon writes only Numba's cache.
ENV PATH=/opt/stream-explainer/bin:$PATH NUMBA_CACHE_DIR=/var/cache/stream-explainer
USER 10001
EXPOSE 9464
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["stream-explainer"]
CMD ["run", "-c", "/etc/stream-explainer/config.yaml"]
