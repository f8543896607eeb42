TOOLS := $(CURDIR)/.tools/bin
export PATH := $(TOOLS):$(PATH)

.PHONY: build demo test lint proto

build:
	CGO_ENABLED=0 go build -trimpath -o bin/meterd ./cmd/meterd

demo: build
	bin/meterd demo

# The end-to-end tests mostly wait for windows to close, so several run at once.
test:
	scripts/install-test-tools
	go test -timeout 15m -parallel 6 ./...

lint: $(TOOLS)/golangci-lint
	go vet ./...
	golangci-lint run

proto: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc
	cd proto && buf lint && buf generate

# Build tools stay out of go.mod.
golangci-lint := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
buf := github.com/bufbuild/buf/cmd/buf@v1.75.0
protoc-gen-go := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2

$(TOOLS)/%:
	GOBIN=$(TOOLS) go install $($*)
