# `make image` builds this. With Docker, run `make optimized`, and then in the repository's root:
#   docker build -f deploy/Dockerfile -t oarlock:0.1.0 .
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN test -e /etc/ssl/certs/ca-certificates.crt || \
    (apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*)
COPY dist/oarlock .tools/env/bin/helm /usr/local/bin/
COPY dist/plugins /plugins
USER 65532:65532
ENTRYPOINT ["oarlock"]
