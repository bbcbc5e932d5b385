# docker build -t toolyard .                                 the gateway alone, for HTTP servers
# docker build -t toolyard:runtimes --target runtimes .      with Node.js, Python and uv, for npx and uvx servers

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --package toolyard && cp target/release/toolyard /toolyard

FROM node:24-bookworm-slim AS node

FROM python:3.11-slim-bookworm AS uv
RUN pip install --no-cache-dir uv==0.13.15

FROM debian:bookworm-slim AS gateway
# Debian drops a version as soon as it has a successor, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 toolyard \
    && useradd --no-log-init --uid 10001 --gid 10001 --create-home toolyard \
    && install --directory --owner 10001 --group 10001 --mode 0700 /var/lib/toolyard \
    && install --directory /etc/toolyard
COPY --from=build /toolyard /usr/local/bin/toolyard
ENV TOOLYARD_LISTEN=0.0.0.0:4000 TOOLYARD_DATA_DIR=/var/lib/toolyard
# A toolyard.yaml that is mounted here is read.
WORKDIR /etc/toolyard
USER 10001:10001
VOLUME /var/lib/toolyard
EXPOSE 4000
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:4000/health/readiness"]
# tini reaps what stdio servers leave behind.
ENTRYPOINT ["tini", "--", "toolyard"]
CMD ["serve"]

FROM gateway AS runtimes
USER 0:0
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git libatomic1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
COPY --from=uv /usr/local/bin/uv /usr/local/bin/uvx /usr/local/bin/
USER 10001:10001

# The last stage is the default.
FROM gateway
