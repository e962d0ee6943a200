# From the top of the repository: docker build -f deploy/Dockerfile -t disa-streams:0.2.0 .
FROM python:3.11-bookworm AS build
# PyPI's torch brings gigabytes of CUDA libraries that nothing here uses.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/disa/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/disa \
    && /opt/disa/bin/pip install --no-deps --index-url "$TORCH_INDEX_URL" -c constraints.txt torch
COPY pyproject.toml README.md ./
COPY disa disa
COPY disa-client disa-client
COPY streams streams
RUN /opt/disa/bin/pip install -c constraints.txt .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp disa \
    && install -d -o disa -g disa /data
COPY --from=build /opt/disa /opt/disa
ENV PATH=/opt/disa/bin:$PATH PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["disa"]
CMD ["--help"]
