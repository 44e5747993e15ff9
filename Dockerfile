# docker buildx build --platform linux/amd64,linux/arm64,linux/arm/v7 --build-arg VERSION=v1.0.0 --tag NAME --push .
# Nothing runs under emulation: Go compiles for each platform from the builder's own.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH TARGETVARIANT VERSION=dev
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH GOARM=$([ "$TARGETARCH" != arm ] || echo "${TARGETVARIANT#v}") \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /local-path-provisioner .

# Helper pods run as root and name their own command, so the image sets neither a user nor an entry point.
FROM busybox:1.37-musl
COPY --from=build /local-path-provisioner /usr/local/bin/
CMD ["local-path-provisioner"]
