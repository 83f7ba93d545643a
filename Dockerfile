FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
ARG ARK_COMMIT
RUN cargo build --release --locked \
    && scripts/notices.py >target/release/THIRD-PARTY-NOTICES \
    && scripts/stage-binaries target/release /staged

# `--build-context binaries=DIR` swaps this stage for a folder staged on the host, as `make image` does.
FROM scratch AS binaries
COPY --from=build /staged /

FROM scratch
COPY --from=binaries / /
LABEL org.opencontainers.image.title="Ark" \
      org.opencontainers.image.description="Backup and restore for Kubernetes" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["ark"]
