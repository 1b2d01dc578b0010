# One image for the workers, the reference session server, its hook and its matchmaker.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# For bots that dial wss:// addresses.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/drainproof /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["drainproof"]
