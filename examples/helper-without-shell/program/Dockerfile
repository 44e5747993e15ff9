FROM golang:1.26 AS build
COPY main.go .
RUN CGO_ENABLED=0 go build -o /volume-helper main.go

FROM scratch
COPY --from=build /volume-helper /volume-helper
