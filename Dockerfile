# One image to run a scenario, and for the workers, the reference session server, its hook and its
# matchmaker. `--build-context binary=FOLDER` takes drainproof from there, and builds no Rust.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN .ci/static-binary /out

FROM scratch AS binary
COPY --from=build /out/drainproof /

FROM debian:bookworm-slim
# For bots that dial wss:// addresses.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists
COPY --from=binary /drainproof /usr/local/bin/
USER 65532:65532
# Any user can write a report here.
WORKDIR /tmp
ENTRYPOINT ["drainproof"]
