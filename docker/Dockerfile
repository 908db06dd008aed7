# One image for the API and the workers. Build from the repository's root:
#   docker build -f docker/Dockerfile -t voltfold .
FROM python:3.11-slim AS build

# PyPI's own torch brings CUDA along, several GB; the GPU profile asks for that one.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# "[cuda]" adds the fused kernel's compiler. That image has not been run on a GPU.
ARG EXTRAS=
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/voltfold/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/voltfold \
    && pip install --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY . .
RUN pip install --constraint constraints.txt ".$EXTRAS"

FROM python:3.11-slim

# A new volume takes its owner from this folder.
RUN useradd --uid 10001 --no-create-home voltfold && install -d -m 700 -o voltfold -g voltfold /data
COPY --from=build /opt/voltfold /opt/voltfold
# The engine is compiled for the machine's CPU at the first start, and then kept with the data.
ENV PATH=/opt/voltfold/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/data/.compiled \
    VOLTFOLD_DATA_DIR=/data \
    VOLTFOLD_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=300s \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('VOLTFOLD_PORT', 8000))); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["voltfold"]
CMD ["serve"]
