# An image with all four programs. From the repository's top folder:
#
#   docker build -f deploy/Dockerfile -t heddle .                      compiles them
#   docker build -f deploy/Dockerfile -t heddle --target prebuilt .    takes them from target/release

# The defaults are on the FROM lines, where they also replace the empty value that Compose 1 passes.
ARG BASE_IMAGE
ARG RUST_IMAGE

# Tasks run in this image too, so choose one that has what they need.
FROM ${BASE_IMAGE:-debian:bookworm-slim} AS base
# For packages that are fetched over HTTPS.
RUN test -e /etc/ssl/certs/ca-certificates.crt || { \
        apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -r /var/lib/apt/lists/*; }
CMD ["heddle", "--help"]

# Docker's older builder runs every stage up to its target. So this one comes before the compiler's, and
# its pattern may match nothing.
FROM base AS prebuilt
COPY deploy/compose-node target/release/heddle* /usr/local/bin/

# Its C library must be no newer than the base's.
FROM ${RUST_IMAGE:-rust:1.95-slim-bookworm} AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --path crates/heddle --target-dir /tmp/target --root /programs && rm -r /tmp/target

FROM base AS compiled
COPY --from=build /source/deploy/compose-node /programs/bin/* /usr/local/bin/
