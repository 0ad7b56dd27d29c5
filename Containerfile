# The tests build this with stand-ins for the two base images and for cargo, and never pull the real ones.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin kube-delegate

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/kube-delegate /usr/local/bin/kube-delegate
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["/usr/local/bin/kube-delegate"]
