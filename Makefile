TOOLS := $(CURDIR)/.tools/bin
export PATH := $(TOOLS):$(PATH)
# One way of building, so that every target shares the build cache. Data for a debugger would add a tenth to its time.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -gcflags=all=-dwarf=false

# The linter's cache holds absolute paths, so one that two checkouts share reports faults in files that are not there.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
# conda-forge must have this version too.
LINTER_VERSION := 2.12.2

.PHONY: build demo test test-32 race prebuilt-linter lint bench proto dist check-dist

build:
	go build -o bin/meterd ./cmd/meterd

demo: build
	bin/meterd demo --out bin/invoices.html

# The end-to-end tests mostly wait for windows to close, so several run at once. Vetting is left to make lint.
test:
	scripts/install-packages mosquitto:mosquitto mosquitto_sub:mosquitto-clients chromedriver:chromium-driver \
		systemd-analyze:systemd gcc:gcc npm:npm openssl:openssl nft:nftables ip:iproute2
	scripts/install-clickhouse
	scripts/install-mqttjs
	go test -vet=off -timeout 15m -parallel 6 ./...

# Badger has faults that only 32 bits show, and qemu-arm hides some of them. This needs an x86 machine.
test-32:
	GOARCH=386 go test -vet=off ./internal/storage/kv ./internal/books/ledger ./checkpoint

# The tests that run subtasks. The race detector needs cgo.
race:
	CGO_ENABLED=1 go test -vet=off -race ./keyed
	CGO_ENABLED=1 go test -vet=off -race -run Parallelism ./internal/tools/rate

# This spares make lint the minutes that it takes to build the linter. It needs micromamba.
prebuilt-linter:
	micromamba create -q -y -p $(CURDIR)/.tools/linter -c conda-forge --no-deps golangci-lint=$(LINTER_VERSION)
	mkdir -p $(TOOLS)
	ln -sf ../linter/bin/golangci-lint $(TOOLS)/

lint: $(TOOLS)/golangci-lint
	go vet ./...
	$(TOOLS)/golangci-lint run

proto: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc $(TOOLS)/protoc-gen-grpc-gateway $(TOOLS)/protoc-gen-openapiv2
	scripts/proto

dist: build $(TOOLS)/nfpm
	scripts/dist

check-dist: dist test-32
	scripts/install-packages qemu-arm-static:qemu-user-static systemd-analyze:systemd
	scripts/check-dist

bench:
	scripts/bench '$(ONLY)'

include proofs.mk

# Build tools stay out of go.mod.
golangci-lint := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)
nfpm := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
buf := github.com/bufbuild/buf/cmd/buf@v1.75.0
protoc-gen-go := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
protoc-gen-grpc-gateway := github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-grpc-gateway@v2.34.0
protoc-gen-openapiv2 := github.com/grpc-ecosystem/grpc-gateway/v2/protoc-gen-openapiv2@v2.34.0

$(TOOLS)/%:
	GOBIN=$(TOOLS) go install $($*)
